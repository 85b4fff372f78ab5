import re
import subprocess
import sys
from pathlib import Path

import keras
import pytest


@pytest.mark.slow("tensorflow", "torch")
def test_tensorflow_is_imported_only_as_the_backend_and_callbacks_is_not_top_level(tmp_path):
    (tmp_path / "callbacks.py").write_text("raise SystemExit('The user\\'s own module was imported.')")
    program = "import sys, keras_gd, keras_gd.callbacks; print('tensorflow' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == str(keras.backend.backend() == "tensorflow")


def test_each_folder_imports_only_from_those_above_it_in_the_architecture():
    root = Path(__file__).parents[1]
    folders = re.findall(
        r"^\| `([\w/]+)/` \|", (root / "docs/architecture.md").read_text("utf-8"), re.MULTILINE
    )
    names = [Path(folder).name for folder in folders]
    assert set(names) == {path.parent.name for path in root.glob("keras_gd/*/__init__.py")}
    for place, folder in enumerate(folders):
        for path in (root / folder).rglob("*.py"):
            imported = re.findall(
                r"^ *from keras_gd(?:\.(\w+)| import (.*))", path.read_text("utf-8"), re.MULTILINE
            )
            assert not set(re.findall(r"\w+", str(imported))) & set(names[place + 1 :]), path
