"""Video, through PyAV. Like the `ffmpeg` program, and unlike its libraries, this goes on past damage.

Reading: `survey` goes through the packets once, `clock` gives them one time line, and `reader` decodes
them. Writing: `pieces` keeps the new frames as they come, and `writer` joins them with the source's
`tracks` and `extras`.
"""

from drn_jax.video.colours import interpolation
from drn_jax.video.ffmpeg import SUFFIXES, WRITABLE, holds_video, is_video, notes
from drn_jax.video.reader import Reader

__all__ = ["SUFFIXES", "WRITABLE", "Reader", "holds_video", "interpolation", "is_video", "notes"]
