"""A document editor, in which a model works on the selected paragraph while a person types.

python examples/editor.py                              # a scripted model, with no key
python examples/editor.py anthropic/claude-sonnet-5-5  # a real one
"""

import asyncio
import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from attrs import evolve, frozen
from pydantic import Field
from pyrsistent import PMap, PVector, pmap, pvector

import sergent as sg
from sergent.stores import SqlStore
from sergent.testing import ScriptedModel


@frozen
class Document:
    paragraphs: PMap[str, str]  # by ID, so that each paragraph is a row and conflicts alone
    order: PVector[str]

    def with_text(self, paragraph: str, text: str) -> "Document":
        return evolve(self, paragraphs=self.paragraphs.set(paragraph, text))

    def __str__(self) -> str:
        return "\n".join(f"  ¶ {self.paragraphs[each]}" for each in self.order)


class Rewrite(sg.Operation[Document]):
    """Replace the whole text of the selected paragraph."""

    text: str

    def apply(self, scene: Document, context: sg.Context[str]) -> Document:
        return scene.with_text(context.target, self.text)


class AtOffset(sg.Operation[Document]):
    offset: int = Field(ge=0, description="How many characters of the paragraph come before.")

    def cut(self, text: str) -> tuple[str, str]:
        if self.offset > len(text):
            raise sg.Reject(f"The paragraph has only {len(text)} characters.")
        return text[: self.offset], text[self.offset :]


class Insert(AtOffset):
    """Insert text into the selected paragraph."""

    text: str

    def apply(self, scene: Document, context: sg.Context[str]) -> Document:
        head, tail = self.cut(scene.paragraphs[context.target])
        return scene.with_text(context.target, head + self.text + tail)


class Split(AtOffset):
    """Move the rest of the selected paragraph into a new one after it."""

    def apply(self, scene: Document, context: sg.Context[str]) -> Document:
        head, tail = self.cut(scene.paragraphs[context.target])
        new, place = context.new_id("paragraph"), scene.order.index(context.target) + 1
        scene = scene.with_text(context.target, head).with_text(new, tail)
        return evolve(scene, order=scene.order[:place].append(new) + scene.order[place:])


def common_length(old: str, new: str) -> int:
    shortest = min(len(old), len(new))
    return next((at for at in range(shortest) if old[at] != new[at]), shortest)


def shift_offsets(
    patch: sg.Patch[Document], base: Document, current: Document
) -> Iterator[sg.Operation[Document]]:
    """Keep each offset at its place in the text, taking what was typed as one replaced span."""
    old, new = base.paragraphs[patch.target], current.paragraphs[patch.target]
    start = common_length(old, new)
    end = len(old) - common_length(old[start:][::-1], new[start:][::-1])
    for operation in patch.operations:
        if old == new:
            yield operation
        elif not isinstance(operation, AtOffset) or start < operation.offset < end:
            raise sg.Conflict("Someone has typed over the text that the model was changing.")
        elif operation.offset > start:
            yield operation.model_copy(update={"offset": operation.offset + len(new) - len(old)})
        elif isinstance(operation, Insert):  # ahead of the typing, so it pushes the typing along
            start, end = start + len(operation.text), end + len(operation.text)
            yield operation
        else:  # a split ahead of the typing moves the typing out of this paragraph
            old = new
            yield operation


def assistant(model: str | sg.ModelClient) -> sg.PlanCapableRun[Document]:
    return sg.configure_plan_capable_run(
        Document,
        model=model,
        operations=[Rewrite, Insert, Split],
        intent=sg.pass_through_intent_source(),
        instructions="You are a copy editor. Change no more than you are asked to.",
        targeting=sg.Targeting(exists=lambda scene, target: target in scene.paragraphs),
        view=lambda scene, context: scene.paragraphs[context.target],
        rebase=shift_offsets,
    )


def open_letter(store: SqlStore) -> sg.SharedSceneAuthority[Document]:
    texts = {"news": "We open in May.Come early.", "plea": "Kindly do not fail to reply."}
    letter = Document(paragraphs=pmap(texts), order=pvector(texts))
    return sg.SharedSceneAuthority(letter, name="letter", store=store, policy="rebase")


def review(preview: sg.Preview[Document]) -> bool:
    """Stand in for a person, who reads what would change and accepts it."""
    for change in preview.changes:
        print(f"Accepting {change.before!r} -> {change.after!r}")
    return True


async def main(model: str | sg.ModelClient, database: str) -> None:
    run = assistant(model)
    with SqlStore(database) as store:
        letter = open_letter(store)

        seen = await letter.aread()  # as `base=`, this stands in for a model that is slow
        async with letter.aedit() as draft:
            draft.scene = draft.scene.with_text("news", "At last! " + seen.scene.paragraphs["news"])
        request = "Add the year 2027 after May, and give each sentence a paragraph."
        result = await sg.invoke_run(run, letter, request, target="news", base=seen)
        print(f"The model's offsets follow what a person typed meanwhile:\n{result.unwrap()}")

        result = await sg.invoke_run(run, letter, "Say it plainly.", target="plea", approve=review)
        print(f"An approved rewrite:\n{result.unwrap()}")

        result = await sg.invoke_run(run, letter, "Add a deadline.", target="plea", commit=False)
        if result.patch is None:
            sys.exit(f"The model suggested nothing: {result.error}")
        suggestion = result.patch.to_json()  # text, to keep until someone has looked at it

    with SqlStore(database) as store:
        letter = open_letter(store)

        result = await sg.commit_patch(run, letter, run.load_patch(suggestion))
        print(f"A suggestion, accepted after a restart:\n{result.unwrap()}")

        await letter.aundo(result.revision)
        print(f"And undone:\n{(await letter.aread()).scene}")


if __name__ == "__main__":
    script = ScriptedModel(
        [Insert(offset=14, text=" 2027"), Split(offset=20)],
        [Rewrite(text="Please reply.")],
        [Insert(offset=12, text=" by Friday")],
    )
    model = sys.argv[1] if len(sys.argv) > 1 else script
    with TemporaryDirectory() as folder:
        try:
            asyncio.run(main(model, f"sqlite:///{folder}/letter.db"))
        except sg.RunFailed as failure:
            sys.exit(str(failure))
