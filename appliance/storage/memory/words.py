"""From text to the words that are indexed. Done here, and not by the databases, so that both agree."""

import itertools
import re
import unicodedata
from collections.abc import Iterator

import Stemmer  # type: ignore[import-not-found]

# Scripts without spaces between words are indexed by characters and by pairs of them, which needs no dictionary.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = rf"(?V1)([{_UNSPACED}]+)|([[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+)"
_ACCENTS = re.compile("[\u0300-\u036f]")
_CLITICS = re.compile(r"(?<=\w)(?:n['\u2019]t|['\u2019](?:s|m|d|re|ve|ll))\b")
_COMMON_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about again also am an and any anything are as at be been being but by ca can could did do does doing
        for from had has have he her here him his how i if in into is it its just me md mine my myself of on or our
        ours please she should so some something than that the their them then there these they this those to was we
        were what when where which while who whom whose why with wo would you your""",
    )
)
_QUESTION_WORDS = re.compile("为什么|什么|怎么样|怎么|怎样|哪里|哪儿|哪个|哪些|多少|如何|是否|请问|[吗呢吧啊]")
_COMMON_CHARACTERS = frozenset("的了是在我你他她它们这那有和与就都也很个一不要把被对给从到着过哪谁几")
# What a stemmer cannot know: a question says "buy" where the note says "bought".
_IRREGULAR_FORMS = """
begin began begun, break broke broken, bring brought, build built, buy bought, child children, choose chose chosen,
drink drank, drive drove driven, eat ate eaten, find found, fly flew flown, foot feet, give gave given, go went gone,
grow grew grown, hold held, keep kept, know knew known, lend lent, lose lost, make made, man men, meet met, pay paid,
person people, run ran, say said, sell sold, send sent, sleep slept, speak spoke spoken, spend spent, take took taken,
teach taught, tell told, think thought, tooth teeth, wear wore worn, win won, woman women, write wrote written"""
_IRREGULAR = {form: base for base, *forms in map(str.split, _IRREGULAR_FORMS.split(",")) for form in forms}
_LONGEST_WORD = 64


def words_in(text: str) -> list[str]:
    """With repeats, in no useful order."""
    import regex  # Slow to load, and most processes never need it.

    spaced, unspaced = list[str](), list[str]()
    for characters, word in regex.findall(_RUNS, _CLITICS.sub("", _folded(text))):
        if characters:
            unspaced += _characters_and_pairs(characters)
        elif word not in _COMMON_WORDS:
            spaced.append(_IRREGULAR.get(word, word[:_LONGEST_WORD]))
    # A stemmer cannot be shared between threads, and costs nothing to make.
    return [*Stemmer.Stemmer("english", 0).stemWords(spaced), *unspaced]


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()


def _characters_and_pairs(run: str) -> Iterator[str]:
    for part in _QUESTION_WORDS.split(run):
        yield from (character for character in part if character not in _COMMON_CHARACTERS)
        yield from ("".join(pair) for pair in itertools.pairwise(part) if not _COMMON_CHARACTERS.issuperset(pair))
