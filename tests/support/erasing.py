"""Erasing and aging a test's log, without the command's search and journal."""

import json
import os

from sidecar.core import erasure
from sidecar.store import rewriting, segments
from sidecar.store.plans import PlanStore


def lines_in(directory):
    return [line for path in segments.find(directory) for line in segments.lines(path)]


def eraser(lines, picks, seeds=()):
    """A function from line to line, which erases the consults that it `picks` with all that belongs to them."""
    records = {line: json.loads(line) for line in lines}
    picked = [each for each in records.values() if each["type"] == "consult" and picks(each)]
    keys = {each["key"] for each in picked} - {None}
    ids = {each["id"] for each in picked} | {each["id"] for each in records.values() if each.get("key") in keys}
    ids |= {each["id"] for each in records.values() if each.get("backfill_of") in ids}
    theirs = {line for line, e in records.items() if ids & {e["id"], e.get("consult_id"), e.get("mirror_of")}}
    others = records.keys() - theirs
    questions = [each for line in others for leg in records[line].get("legs", ()) for each in leg["questions"]]
    kept = {each.get("input_hash") for each in (*map(records.get, others), *questions)}
    free = erasure.free_text_in(theirs).difference(*map(erasure.answers_in, others))
    pseudonyms = erasure.Pseudonyms(os.urandom(32))
    return lambda line: erasure.erased(line, pseudonyms, kept, free, seeds) if line in theirs else line


def erase(directory, picks):
    change = eraser(lines_in(directory), picks, [plan.seed for plan in PlanStore([str(directory)]).read()])
    assert sum(rewriting.rewrite(path, change) for path in segments.find(directory))


def age(directory, picks=lambda record: True):
    def change(line):
        return erasure.without_content(line) if picks(json.loads(line)) else line

    assert sum(rewriting.rewrite(path, change) for path in segments.find(directory))


def by_id(*ids):
    return lambda record: record["id"] in ids
