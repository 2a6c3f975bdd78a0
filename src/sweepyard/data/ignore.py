"""What `.gitignore` files name, read without git."""

from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec


@dataclass(frozen=True)
class Ignores:
    """The rules in force in one folder, each with the folder that it starts from."""

    rules: tuple[tuple[Path, GitIgnoreSpec], ...] = ()

    @classmethod
    def above(cls, folder: Path) -> "Ignores":
        """The rules of the folders above, up to the repository's root.

        A rule that names `folder` itself is dropped: a project may lie in an ignored folder.
        Git's global and per-clone excludes differ between machines, so they are not read.
        """
        rules = []
        for child, parent in zip((folder, *folder.parents), folder.parents, strict=False):
            if (child / ".git").exists() or parent == Path.home():
                break
            own = folder.relative_to(parent).as_posix() + "/"
            lines = [
                line
                for line in _lines(parent)
                if not GitIgnoreSpec.from_lines([line]).match_file(own)
            ]
            rules.append((parent, GitIgnoreSpec.from_lines(lines)))
        return cls(tuple(reversed(rules)))

    def entering(self, folder: Path) -> "Ignores":
        lines = _lines(folder)
        return Ignores((*self.rules, (folder, GitIgnoreSpec.from_lines(lines)))) if lines else self

    def names(self, path: Path, is_folder: bool) -> bool:
        """The nearest file with a matching rule decides."""
        for base, spec in reversed(self.rules):
            name = path.relative_to(base).as_posix() + ("/" if is_folder else "")
            if (ignored := spec.check_file(name).include) is not None:
                return ignored
        return False


def _lines(folder: Path) -> list[str]:
    try:
        text = (folder / ".gitignore").read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return []
    # `x/**` names what is in x and not x, so that a later rule can take some of it back.
    lines = [line + "/*" if line.endswith("/**") else line for line in text.splitlines()]
    return [line for line in lines if _valid(line)]


def _valid(line: str) -> bool:
    """Git passes over a pattern that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
