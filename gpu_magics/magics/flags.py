"""A magic's flags: one definition gives the parser, the `?` help and tab completion."""

import argparse
import keyword
import re
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from typing import NoReturn

from IPython.core.error import UsageError

# Quotes and braces keep their spaces. Backslashes mean nothing, so Windows paths stay whole.
_WORD = re.compile(r"""(?:"[^"]*"|(?<!\w)'[^']*'|\{[^{}]*\}|\S)+""")
_FLAG = re.compile(r"--?[A-Za-z]")


class Flags(argparse.ArgumentParser):
    """`usage` lists the magic's forms, one to a line. Every magic gets -q, -o and -v."""

    def __init__(self, name: str, usage: str, description: str) -> None:
        super().__init__(
            prog=f"%{name}",
            usage=usage.strip().replace("%", "%%").replace("\n", "\n       "),
            description=description,
            add_help=False,
            allow_abbrev=False,
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=100, max_help_position=32),
        )
        self.color = False  # Python 3.14 would put terminal colours into the docstring
        self.add_argument("-q", dest="quiet", action="store_true", help="show nothing")
        self.add_argument("-o", dest="output", action="store_true", help="return the result")
        self.add_argument(
            "-v", dest="variable", metavar="NAME", type=_identifier, help="store the result in NAME"
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}")

    def split(self, line: str, expand: Callable[[str], str], *, code: bool) -> tuple[argparse.Namespace, str]:
        """The flags and the rest: with `code` the untouched text after them, otherwise the other words."""
        flags: list[str] = []
        others: list[str] = []
        words = list(_WORD.finditer(line))
        while words and not words[0][0].startswith("#"):
            match = words.pop(0)
            if _FLAG.match(match[0]):
                flags += self._take_flag(match[0], words, expand)
            elif code:
                return self.parse_args(flags), self._code(line, match, words)
            elif match[0] != "--":
                others.append(expand(_unquoted(match[0])))
        return self.parse_args(flags), " ".join(others)

    def completions(self, typed: str) -> list[str]:
        """The flags, or the previous flag's choices, that could finish the last word of `typed`."""
        *_, previous, last = ["", *typed.split(" ")]
        action = self._option_string_actions.get(previous)
        if last.startswith("-"):
            return [flag for flag in self._option_string_actions if flag.startswith(last)]
        return [choice for choice in (action and action.choices) or () if choice.startswith(last)]

    def _take_flag(self, word: str, words: list[re.Match[str]], expand: Callable[[str], str]) -> list[str]:
        long = word.startswith("--")
        flag, _, value = word.partition("=") if long else (word[:2], "", word[2:])
        action = self._option_string_actions.get(flag)
        if action is None:
            near = get_close_matches(word, self._option_string_actions, n=1)
            self.error(
                f"unknown flag {word}; " + (f"did you mean {near[0]}?" if near else f"see {self.prog}?")
            )
        if action.nargs == 0 and value and not long:  # -qo
            return [flag, *self._take_flag(f"-{value}", words, expand)]
        if action.nargs != 0 and not value and words and not re.match(f"#|{_FLAG.pattern}", words[0][0]):
            value = words.pop(0)[0]
        return [f"{flag}={expand(_unquoted(value))}" if value else flag]

    def _code(self, line: str, first: re.Match[str], rest: list[re.Match[str]]) -> str:
        if first[0] == "--":
            return line[first.end() :].strip()
        for match in rest:
            if match[0].startswith("#"):
                break
            # Python would read `f() --warn` as a subtraction, and fail only after calling f.
            if match[0].startswith("--") and match[0] in self._option_string_actions:
                self.error(f"put {match[0]} before the code")
        return line[first.start() :].strip()


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "\"'" else word


def _identifier(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise argparse.ArgumentTypeError(f"{name!r} is not a variable name")
    return name
