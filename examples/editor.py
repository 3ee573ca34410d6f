"""A document editor, in which a model works on a letter while a person types in it.

python examples/editor.py                              # a scripted model, with no key
python examples/editor.py anthropic/claude-sonnet-5-5  # a real one
"""

import asyncio
import sys
from tempfile import TemporaryDirectory

from attrs import frozen
from pydantic import Field

import sergent as sg
from sergent.stores import SqlStore
from sergent.testing import ScriptedModel


@frozen
class Document:
    text: sg.Text  # so changes to different places in it are merged


class Splice(sg.Operation[Document]):
    """Remove some characters at an offset, and insert others there."""

    offset: int = Field(ge=0, description="How many characters come before.")
    remove: int = Field(0, ge=0)
    insert: str = ""

    def apply(self, scene: Document, context: sg.Context) -> Document:
        # This is the text that the model saw, whatever has been typed since.
        if (end := self.offset + self.remove) > len(scene.text):
            raise sg.Reject(f"The text has only {len(scene.text)} characters.")
        return Document(scene.text[: self.offset] + self.insert + scene.text[end:])


def assistant(model: str | sg.ModelClient) -> sg.PlanCapableRun[Document]:
    return sg.configure_plan_capable_run(
        Document,
        model=model,
        operations=[Splice],
        intent=sg.pass_through_intent_source(),
        instructions="You are a copy editor. Change no more than you are asked to.",
        view=lambda scene, context: scene.text,
    )


def open_letter(store: SqlStore) -> sg.SharedSceneAuthority[Document]:
    letter = Document("We open in May.\nKindly do not fail to reply.\n")
    return sg.SharedSceneAuthority(letter, name="letter", store=store, policy="rebase")


async def type_ahead(letter: sg.SharedSceneAuthority[Document], words: str) -> None:
    """Stand in for a person, who types at the start and so moves every offset."""
    async with letter.aedit() as draft:
        draft.scene = Document(words + draft.scene.text)


async def main(model: str | sg.ModelClient, database: str) -> None:
    run = assistant(model)
    with SqlStore(database) as store:
        letter = open_letter(store)

        seen = await letter.aread()  # as `base=`, this stands in for a model that is slow
        await type_ahead(letter, "At last! ")
        result = await sg.invoke_run(run, letter, "Add the year 2027 after May.", base=seen)
        print(f"The model's change is merged with what was typed:\n{result.unwrap().text}")

        async def review(preview: sg.Preview[Document]) -> bool:
            print(f"Accepting this, after typing some more:\n{preview.changes.unified_diff()}")
            await type_ahead(letter, "Dear all,\n")
            return True

        result = await sg.invoke_run(run, letter, "Ask for a reply plainly.", approve=review)
        print(f"An approved rewrite:\n{result.unwrap().text}")

        result = await sg.invoke_run(run, letter, "Add a deadline.", commit=False)
        if result.patch is None:
            sys.exit(f"The model suggested nothing: {result.error}")
        suggestion = result.patch.to_json()  # text, to keep until someone has looked at it

    with SqlStore(database) as store:
        letter = open_letter(store)

        await type_ahead(letter, "News\n")
        result = await sg.commit_patch(run, letter, run.load_patch(suggestion))
        print(f"A suggestion, accepted after a restart:\n{result.unwrap().text}")

        await type_ahead(letter, "Good ")
        await letter.aundo(result.revision)
        print(f"And undone, with the later typing kept:\n{(await letter.aread()).scene.text}")


if __name__ == "__main__":
    script = ScriptedModel(
        [Splice(offset=14, insert=" 2027")],
        [Splice(offset=30, remove=21, insert="Please")],
        [Splice(offset=52, insert=" by Friday")],
    )
    model = sys.argv[1] if len(sys.argv) > 1 else script
    with TemporaryDirectory() as folder:
        try:
            asyncio.run(main(model, f"sqlite:///{folder}/letter.db"))
        except sg.RunFailed as failure:
            sys.exit(str(failure))
