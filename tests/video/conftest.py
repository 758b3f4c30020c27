import pytest
from stand_in import repeater as repeater


@pytest.fixture
def upscale(cli, tmp_path, repeater):
    def run(source, *flags, name="out.mp4"):
        said = cli("upscale", source, f"--output={tmp_path / name}", "--scale=2", "--weights=x4", *flags).err
        return tmp_path / name, said

    return run
