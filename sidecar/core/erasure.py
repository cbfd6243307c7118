"""What is left of a record once a person's data is erased from it, or its content has aged out.

A field stays only if it is listed here, so one that a later release added goes. Lines come and go with their ending,
one for one: cursors count on that.
"""

import codecs
import hashlib
import hmac
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from decimal import ROUND_DOWN, Context
from typing import Any, NamedTuple

import msgspec

from sidecar.core import jsontext, records
from sidecar.core.case import PLACE_BYTES, Case, draw, input_hash, key_hash, place
from sidecar.core.effect import CANNOT_TELL, UNDONE
from sidecar.core.errors import BadInput
from sidecar.core.labels import is_missing, label_key, switch, text_of, unwrapped

_KEPT = {
    "record": """v type id ts route reason oracle decision mode key own_version tags backfill_of backfill_after
        mirror_of elapsed_ms own_answer emitted input_hash masked legs incomplete erased had_tags
        consult_id question grader truth correct about judged""",
    "emitted": "answer source answers status reason oracle",
    "legs": """oracle reason status requested_model model model_assumed endpoint host attempts calls retires_at
        elapsed_ms usage cost kept_estimate gate questions""",
    "questions": """id type fingerprint options reason has_own_answer own_answer oracle_answer top_probability margin
        confidence distribution gate input_hash review_draw places""",
    "gate": " ".join(records.GateRecord.__struct_fields__),
    "usage": " ".join(records.UsageRecord.__struct_fields__),
}
_KEPT_FIELDS = {part: frozenset(names.split()) for part, names in _KEPT.items()}
#: Earlier releases wrote these as null where there was nothing, and users' readers may expect them.
_EMPTIED = {"input": None, "input_stored": False, "criteria": None, "detail": None}
#: In `masked`, once criteria by request have aged out.
_HAD_CRITERIA = "criteria"

#: Sets a question's id apart from the answers, in a set of free text.
_ID = "question\n"

_PSEUDONYM = re.compile(r"erased-[a-pA-P]{32}|(sha256|v1):[0-9a-f]{32}0{32}")
#: Any other `backfill_of` is a hash of a file's row, with a dash and a number.
_PLAIN_ID = re.compile(r"[0-9a-z]+")
_WORD = re.compile(r"[^\W\d][\w-]{0,39}")
_SMALL_NUMBER = re.compile(r"[+-]?\d{1,3}([.,]\d{1,3})?")
_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
#: Enough to tell whether a draw is under any share of three digits, and too few to pick out a key.
_DRAW_DIGITS = Context(prec=3, rounding=ROUND_DOWN)

#: What a torn line becomes. It stays torn.
TORN = b"(a torn line was erased) "
#: Too few to search for the line's content by.
WAS_DIGITS = 6
#: A line without it was not erased, which is far quicker to see than by parsing it.
ERASED_MARK = b'"erased":true'
_WAS = re.compile(rb'"was":"(\d{1,18}):([0-9a-f]{%d})"\}\r?\n?\Z' % WAS_DIGITS)

Fields = dict[str, Any]


class Pseudonyms:
    """The same value gets the same one. Nothing leads back from it once the secret is gone."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def of_key(self, key: str) -> str:
        return key if is_pseudonym(key) else "erased-" + self._hex("key", key).translate(_LETTERS)

    def of_hash(self, digest: str) -> str:
        kind = "v1" if digest.startswith("v1:") else "sha256"
        return digest if is_pseudonym(digest) else f"{kind}:{self._hex('hash', digest)}{'0' * 32}"

    def of_answer(self, answer: Any, free_text: Container[str]) -> Any:
        """Two spellings of one answer differ only in capitals, and so are still two spellings of one answer."""
        if not (_may_be_text(answer) and answer_key(answer) in free_text):
            return answer
        letters = self._hex("answer", answer_key(answer)).translate(_LETTERS)
        spelling = self._hex("spelling", repr(answer))
        return "erased-" + "".join(a.upper() if b > "7" else a for a, b in zip(letters, spelling, strict=True))

    def _hex(self, purpose: str, text: str) -> str:
        return hmac.digest(self._secret, f"{purpose}\n{text}".encode(errors="surrogatepass"), "sha256").hex()[:32]


def is_pseudonym(text: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(text))


class Was(NamedTuple):
    """A line as it was first written, by which a cursor from before finds its place."""

    length: int
    #: The first digits of its SHA-256.
    hash: str


def was(line: bytes) -> Was | None:
    """None unless the line was rewritten."""
    found = _WAS.search(line, max(len(line) - 40, 0))
    return found and Was(int(found[1]), found[2].decode())


def may_be_rewritten(lines: bytes) -> bool:
    """Whether any of them is. On JSON, searching backwards takes a quarter of the time."""
    return lines.rfind(b'was":') >= 0


def as_first_written(line: bytes) -> Was:
    """The same for any line, before and after it is rewritten."""
    whole = line.removesuffix(b"\n") + b"\n"
    return was(line) or Was(len(whole), hashlib.sha256(whole).hexdigest()[:WAS_DIGITS])


def erased(
    line: bytes,
    pseudonyms: Pseudonyms,
    kept_hashes: Container[str] = frozenset(),
    free_text: Container[str] = frozenset(),
    seeds: Sequence[str] = (),
) -> bytes:
    """Any line, torn ones too. It is given back itself if there is nothing to remove.

    `kept_hashes` are the input hashes that others' consults have too. One that an earlier erasure kept goes now,
    unless it is among them. `free_text` is `free_text_in` all the lines to erase, less the `answers_in` all others:
    without it, answers that quote the person stay. `seeds` are those of the log's plans.
    """

    def answer(value: Any) -> Any:
        return pseudonyms.of_answer(value, free_text)

    def change(record: Fields) -> None:
        if not record.get("erased"):
            _store_draws(record, seeds)
        record["erased"] = True
        if record.pop("tags", None):
            record["had_tags"] = True
        if record.get("trace_id"):
            record["trace_id"] = None
        _replace(record, "key", pseudonyms.of_key)
        _replace(record, "backfill_of", lambda row: row if _PLAIN_ID.fullmatch(row) else pseudonyms.of_key(row))
        _replace(record, "grader", answer)
        for part in (record, *_questions(record)):
            _replace(part, "input_hash", lambda each: each if each in kept_hashes else pseudonyms.of_hash(each))
            _replace(part, "fingerprint", lambda each: pseudonyms.of_hash(each) if each in free_text else each)
            if isinstance(options := part.get("options"), list):
                part["options"] = list(map(answer, options))
            if isinstance(shares := part.get("distribution"), dict):
                part["distribution"] = {answer(name): share for name, share in shares.items()}
        for part, name in _answers(record):
            part[name] = answer(part[name])
        for part, name in _question_ids(record):
            _replace(part, name, lambda id: pseudonyms.of_key(id) if _ID + id in free_text else id)

    return _rewritten(line, change, also_kept=("trace_id",))


def without_content(line: bytes) -> bytes:
    """Keys, hashes, tags and answers stay, since late outcomes need them. Gives the line itself if nothing goes."""
    return _rewritten(line, lambda _: None, also_kept=("trace_id", "request_id"))


def free_text_in(lines: Iterable[bytes]) -> set[str]:
    """What in these records is kept as a rule, and yet may be a person's own: no configuration offered it.

    That is answers to open questions, options by request, own answers and truths that are no option and more than a
    word, a grader who is the person, a drop-in question's id of more than a word, and a drop-in fingerprint, which
    covers the earlier messages of a chat.
    """
    free: set[str] = set()
    configured: set[str] = set()
    for record in filter(None, map(_parsed, lines)):
        is_drop_in = record.get("route") == "proxy"
        for question in _questions(record):
            options, is_by_request = _options(question), _is_by_request(record, question)
            if is_drop_in or is_by_request or not options:
                free |= answer_keys((*options, question.get("oracle_answer"), question.get("own_answer")))
            elif record.get("input_stored", True):
                configured |= answer_keys(options)
            else:
                # With no input stored, the log does not say whose options they are.
                free |= beyond_words(options)
            if is_drop_in and str(fingerprint := question.get("fingerprint")).startswith("v1:"):
                free.add(str(fingerprint))
        free |= beyond_words(part[name] for part, name in _answers(record))
        free |= {_ID + id for id in _callers_ids(record) if not _WORD.fullmatch(id)}
        if isinstance(grader := record.get("grader"), str) and ("@" in grader or grader == record.get("key")):
            free |= answer_keys([grader])
    return {each for each in free - configured if not is_pseudonym(each)}


def answers_in(line: bytes) -> set[str]:
    """Of a record that is not being erased. What others say too is a label, and not one person's words."""
    if (record := _parsed(line)) is None:
        return set()
    fingerprints = {str(each.get("fingerprint")) for each in _questions(record)}
    ids = {f"{_ID}{part[name]}" for part, name in _question_ids(record)}
    return answer_keys(_said(record)) | fingerprints | ids


def named_in(line: bytes, is_named: Callable[[str], bool]) -> set[str]:
    """As `free_text_in`, for what the user has named: that is free text even if it is one word."""
    if (record := _parsed(line)) is None:
        return set()
    return named_among(_said(record), is_named) | {_ID + id for id in _callers_ids(record) if is_named(id)}


def named_among(values: Iterable[Any], is_named: Callable[[str], bool]) -> set[str]:
    return answer_keys(each for each in values if each is not None and is_named(text_of(each)))


def _said(record: Fields) -> list[Any]:
    options = (option for each in _questions(record) for option in _options(each))
    return [record.get("grader"), *(part[name] for part, name in _answers(record)), *options]


def _question_ids(record: Fields) -> list[tuple[Fields, str]]:
    places = [(record, "question"), *((each, "id") for each in _questions(record))]
    return [(part, name) for part, name in places if part.get(name) is not None]


def _callers_ids(record: Fields) -> list[str]:
    """A decision's questions are named by the configuration."""
    ids = [] if record.get("decision") else [str(each.get("id") or "") for each in _questions(record)]
    return [id for id in ids if id and not is_pseudonym(id)]


def _rewritten(line: bytes, change: Callable[[Fields], None], also_kept: Sequence[str]) -> bytes:
    body = line.removesuffix(b"\n")
    if not body.strip() or (body.startswith(TORN) and was(line)):
        return line
    first = as_first_written(line)
    ending = b'"was":"%d:%b"}%b' % (first.length, first.hash.encode(), line[len(body) :])
    if (record := _parsed(line)) is None:
        return TORN + ending
    if record["type"] == "probe":
        return line
    record.pop("was", None)
    left = _without_content(record, "record", also_kept)
    if record.get("criteria") is not None:
        left["masked"] = [*(left.get("masked") or ()), _HAD_CRITERIA]
    if record["type"] in ("consult", "mirror"):
        left["input_stored"] = False
    for question in _questions(left):
        if not _options(question) and isinstance(shares := question.get("distribution"), dict):
            # The rest are the model's rival tokens.
            said = text_of(question.get("oracle_answer"))
            question["distribution"] = {name: share for name, share in shares.items() if name == said}
    change(left)
    return line if left == record else msgspec.json.encode(left)[:-1] + b"," + ending


def _without_content(value: Any, part: str, also_kept: Sequence[str]) -> Any:
    """A copy, with only the listed fields at every depth."""
    if isinstance(value, list):
        return [_without_content(each, part, also_kept) for each in value]
    if not isinstance(value, dict):
        return value
    left: Fields = {}
    for name, inner in value.items():
        if name in _EMPTIED:
            left[name] = _EMPTIED[name]
        elif name == "answers" and part == "emitted" and isinstance(inner, dict):
            left[name] = {id: _without_content(each, part, also_kept) for id, each in inner.items()}
        elif name in _KEPT_FIELDS[part] or name in also_kept:
            left[name] = _without_content(inner, name, also_kept) if name in _KEPT_FIELDS else inner
    return left


def _parsed(line: bytes) -> Fields | None:
    """None for a line that no reader takes for a record."""
    try:
        record = _decode(line.removeprefix(codecs.BOM_UTF8))
    except (ValueError, msgspec.DecodeError, RecursionError):
        try:
            # Such as a number in the input that is too large for a float.
            record = jsontext.parse(line.removeprefix(codecs.BOM_UTF8))
        except (ValueError, RecursionError):
            return None
    if not (isinstance(record, dict) and type(record.get("v")) is int and record.keys() >= {"type", "id", "ts"}):
        return None
    if record["v"] > records.VERSION:
        raise BadInput(records.too_new(f"record {record['id']}", record["v"]))
    return record


_decode = msgspec.json.Decoder().decode


def _store_draws(record: Fields, seeds: Sequence[str]) -> None:
    key, decision = record.get("key"), record.get("decision")
    for question in _questions(record):
        case = Case(key, question.get("input_hash") or record.get("input_hash"))
        if decision:
            question["review_draw"] = float(_DRAW_DIGITS.create_decimal(draw("review", decision, case)))
        if seeds and case.input_hash:
            hashes = 0 if key is None else key_hash(key), input_hash(case.input_hash)
            question["places"] = {seed: place(seed, *hashes)[:PLACE_BYTES].hex() for seed in seeds}


def _replace(part: Fields, name: str, by: Callable[[str], Any]) -> None:
    if part.get(name) is not None:
        part[name] = by(str(part[name]))


def _objects(values: Any) -> list[Fields]:
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []


def _questions(record: Fields) -> Iterator[Fields]:
    return (question for leg in _objects(record.get("legs")) for question in _objects(leg.get("questions")))


def _options(question: Fields) -> list[Any]:
    return options if isinstance(options := question.get("options"), list) else []


def _is_by_request(record: Fields, question: Fields) -> bool:
    criteria, emitted = record.get("criteria"), record.get("emitted")
    if isinstance(criteria, dict) and isinstance(emitted, dict) and "answers" in emitted:
        return question.get("id") in criteria
    return criteria is not None or _HAD_CRITERIA in (record.get("masked") or ())


def _answers(record: Fields) -> Iterator[tuple[Fields, str]]:
    """Each object that holds an answer or a truth, and the field's name."""
    emitted = _objects([record.get("emitted")])
    emitted += [one for each in emitted for by in _objects([each.get("answers")]) for one in _objects([*by.values()])]
    for part in (record, *emitted, *_questions(record)):
        yield from (
            (part, name) for name in ("own_answer", "oracle_answer", "answer", "truth", "about") if name in part
        )


def answer_key(value: Any) -> str:
    return label_key(unwrapped(value))


def _may_be_text(value: Any) -> bool:
    """Yes and no, blanks, levels and the reserved truths mean something to grading, and name nobody."""
    if value is None or is_missing(key := answer_key(value)) or is_pseudonym(key):
        return False
    return switch(key) is None and key not in (CANNOT_TELL, UNDONE) and not _SMALL_NUMBER.fullmatch(key)


def answer_keys(values: Iterable[Any]) -> set[str]:
    return {answer_key(each) for each in values if _may_be_text(each)}


def beyond_words(values: Iterable[Any]) -> set[str]:
    """One word may be a spelling that `--map-label` gives a meaning."""
    return {key for key in answer_keys(values) if not _WORD.fullmatch(key)}
