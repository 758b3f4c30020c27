"""Makes a HEIC file, for which the tests have no library: one HEVC frame in the boxes of ISO 23008-12."""

import io
import struct

import av


def _box(name, *parts):
    return struct.pack(">I4s", 8 + sum(map(len, parts)), name) + b"".join(parts)


def make(pixels, deep=False, turns=0, primaries=1, transfer=13):
    """`turns` are anticlockwise quarters."""
    height, width = pixels.shape[:2]
    with av.open(mp4 := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx265", 1, {"x265-params": "qp=4:bframes=0:log-level=none"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = height, width, "yuv420p10le" if deep else "yuv420p"
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")) + stream.encode(None))
    with av.open(io.BytesIO(mp4.getvalue())) as container:
        settings, data = container.streams[0].codec_context.extradata, bytes(next(container.demux()))
    start = _box(b"ftyp", b"heic", bytes(4), b"mif1heic")
    properties = (
        _box(b"hvcC", settings),
        _box(b"ispe", struct.pack(">4xII", width, height)),
        _box(b"colr", b"nclx", struct.pack(">HHHx", primaries, transfer, 6)),
        _box(b"irot", bytes([turns])),
    )

    def meta(offset):
        return _box(
            b"meta",
            bytes(4),
            _box(b"hdlr", bytes(8), b"pict", bytes(13)),
            _box(b"pitm", struct.pack(">4xH", 1)),
            _box(b"iloc", struct.pack(">4xBxHHHHII", 0x44, 1, 1, 0, 1, offset, len(data))),
            _box(b"iinf", struct.pack(">4xH", 1), _box(b"infe", struct.pack(">B3xHH4sx", 2, 1, 0, b"hvc1"))),
            _box(
                b"iprp",
                _box(b"ipco", *properties),
                _box(b"ipma", struct.pack(">4xIHB", 1, 1, 4), b"\x81\2\3\x84"),
            ),
        )

    return start + meta(len(start) + len(meta(0)) + 8) + _box(b"mdat", data)
