"""HDR10's mastering display and light levels. Some players look in the stream, others in the container."""

import struct
from typing import Any, NamedTuple

_SAMPLE_ENTRY = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")  # The MP4 boxes around it.


class Light(NamedTuple):
    """In the units of SMPTE ST 2086 and CTA-861.3. A part that the source lacks is empty."""

    display: tuple[int, ...]  # The x and y of green, blue, red and white; the most and least light.
    levels: tuple[int, ...]  # MaxCLL and MaxFALL.

    @classmethod
    def of(cls, frame: Any) -> Light:
        display: tuple[int, ...] = ()
        if data := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
            # Ten ratios (red, green, blue, white, least and most light), and whether each part is set.
            *numbers, has_primaries, has_light = struct.unpack_from("22i", bytes(data))
            ratios = [top / (bottom or 1) for top, bottom in zip(numbers[::2], numbers[1::2], strict=True)]
            if has_primaries and has_light:
                points = (round(50_000 * ratios[i]) for i in (2, 3, 4, 5, 0, 1, 6, 7))
                display = (*points, round(10_000 * ratios[9]), round(10_000 * ratios[8]))
        data = frame.side_data.get("CONTENT_LIGHT_LEVEL")
        return cls(display, struct.unpack_from("2I", bytes(data)) if data else ())

    def for_x264(self) -> list[str]:
        texts = ("mastering-display=G({},{})B({},{})R({},{})WP({},{})L({},{})", "cll={},{}")
        return [text.format(*part) for text, part in zip(texts, self, strict=True) if part]

    def added_to(self, mp4: bytes) -> bytes:
        """An MP4 of one stream, with the boxes for this. PyAV can copy them from a file, but not set them."""
        boxes = b"".join(
            (8 + struct.calcsize(layout)).to_bytes(4) + name + struct.pack(layout, *part)
            for name, layout, part in zip((b"mdcv", b"clli"), (">8H2I", ">2H"), self, strict=True)
            if part
        )
        data, at, sizes = bytearray(mp4), mp4.rindex(b"moov"), []
        for name in _SAMPLE_ENTRY:
            sizes.append((at := mp4.index(name, at)) - 4)
        sizes.append(entry := at + 12)
        for at in sizes:
            data[at : at + 4] = (int.from_bytes(mp4[at : at + 4]) + len(boxes)).to_bytes(4)
        end = entry + int.from_bytes(mp4[entry : entry + 4])
        return bytes(data[:end] + boxes + data[end:])
