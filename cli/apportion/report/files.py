"""The file that `--report` names."""

from pathlib import Path

from apportion_models.errors import InputError


def check_page_path(path: Path | None) -> None:
    """Called before the work, which may take minutes."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"--report: cannot write {path}. Name a file in a folder that exists.")


def write_page(path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--report: cannot write {path}: {error.strerror}.") from None
