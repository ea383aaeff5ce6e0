"""The optional packages, and what a user is told when one is missing."""

from importlib.util import find_spec


def require(package: str, purpose: str, extra: str = "all") -> None:
    """Raise ImportError, naming the extra that installs `package`, unless that is present."""
    if not find_spec(package):
        raise ImportError(f'{purpose} needs the package {package}: pip install ".[{extra}]"')
