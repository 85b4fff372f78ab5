import subprocess
import sys

import keras


def test_tensorflow_is_imported_only_as_the_backend_and_callbacks_is_not_top_level(tmp_path):
    (tmp_path / "callbacks.py").write_text("raise SystemExit('The user\\'s own module was imported.')")
    program = "import sys, keras_gd, keras_gd.callbacks; print('tensorflow' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == str(keras.backend.backend() == "tensorflow")
