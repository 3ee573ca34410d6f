"""Builds example rounds for a prompt. A small model follows examples better than rules."""

import json

from sergent.models.request import Message


def reply(next_: str, message: str = "", **call: object) -> Message:
    answer = {"calls": [call] if call else [], "next": next_, "message": message}
    return Message("assistant", json.dumps(answer))


def told(call: str, text: str) -> Message:
    return Message("user", f"Results:\n1. {call}: {text}")
