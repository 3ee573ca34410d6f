import logging

import attrs
import pytest

import sergent as sg
from sergent.policy import Grant, Policy, Principal
from sergent.session import (
    MemorySessionStore,
    Session,
    authenticate,
    log_turns,
    middleware,
    rate_limit,
)
from sergent.testing import FunctionModel
from tests.policy.bank import NOTE, new_authority, new_bank, run_on

pytestmark = pytest.mark.anyio
RUN = run_on(FunctionModel(lambda request: [NOTE]))
TOKENS = {"ann-secret": Principal("ann"), "bob-secret": Principal("bob"), "odd": True}


async def refusal(turn):
    with pytest.raises(sg.Reject) as raised:
        await turn
    return raised.value


async def test_the_first_is_outermost_and_each_may_change_the_request():
    left = []

    def adding(word):
        async def wrapper(request, call_next):
            reply = await call_next(attrs.evolve(request, text=f"{request.text} {word}"))
            left.append(word)
            return reply

        return wrapper

    reply = await Session(RUN, new_authority(), middleware=[adding("a"), adding("b")]).chat("Go")
    assert (reply.result.request, left) == ("Go a b", ["b", "a"])


async def test_only_the_session_s_own_principal_gets_in_and_no_credential_is_kept():
    policy = Policy(ceiling=Grant(operations="*"), default=Grant(operations="*"))
    store, bank = MemorySessionStore(), policy.authority(new_bank())
    ann = policy.acting_as(Principal("ann"))
    session = Session(RUN, bank, actor=ann, store=store, middleware=[authenticate(TOKENS.get)])
    for credentials in (None, "guess", "odd", "bob-secret"):
        error = await refusal(session.chat("Go", credentials=credentials))
        assert error.kind == "unauthenticated"
    assert await session.history() == []
    reply = await session.chat("Go", credentials="ann-secret")
    stored = await store.load(session.session_id, owner=ann.principal)
    assert reply.result.committed
    assert "secret" not in stored + reply.result.run_record.to_json() + str(bank.history())


async def test_the_rate_limit_is_per_key_over_a_sliding_window(monkeypatch):
    now = 0
    monkeypatch.setattr(middleware, "monotonic", lambda: now)
    chain = [authenticate(TOKENS.get), rate_limit(2, seconds=60)]

    def turn_by(name):
        session = Session(RUN, new_authority(), middleware=chain)
        return session.chat("Go", credentials=f"{name}-secret")

    await turn_by("ann")
    now = 40
    await turn_by("ann")
    error = await refusal(turn_by("ann"))
    assert (error.kind, error.metadata["retry_after"]) == ("rate_limited", 20)
    await turn_by("bob")
    now = 60
    await turn_by("ann")
    assert (await refusal(turn_by("ann"))).metadata["retry_after"] == 40


async def test_a_turn_is_one_log_line_with_its_text_only_if_asked_for(caplog):
    caplog.set_level(logging.INFO, "sergent.session")
    chain = [log_turns(), log_turns(text=True), rate_limit(1, seconds=60)]
    session = Session(RUN, new_authority(), middleware=chain)
    await session.chat("Hi\nERROR forged \x1b[2J")
    await refusal(session.chat("Again"))
    with_text, without, _, refused = caplog.messages
    assert "forged" in with_text and with_text.isprintable()
    assert "forged" not in without and "outcome='committed'" in without
    assert "raised='rate_limited'" in refused
