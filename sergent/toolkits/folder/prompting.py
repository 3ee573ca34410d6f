"""What a Run of several rounds tells its model about these tools, before the first round."""

from sergent.models.request import Message
from sergent.toolkits.examples import reply, told

INSTRUCTIONS = (
    "You edit a folder of text files. Never guess a path or a text: list, search or read first. "
    "Change no more than you are asked to. The first exchanges are examples, about another folder."
)

EXAMPLES = (
    Message("user", "Request: Rex is now 5"),
    reply("continue", call="search", text="Rex", path=""),
    told("search", "pets/dogs.md:3: Rex is 4 years old."),
    reply(
        "continue", call="replace", path="pets/dogs.md", old="Rex is 4", new="Rex is 5", all=False
    ),
    told("replace", "Replaced in pets/dogs.md, at line 3."),
    reply("finish", "Done."),
    Message("user", "Request: Start a page on cats, with Mia"),
    reply("continue", call="list_files", path="", after=""),
    told("list_files", "README.md\npets/dogs.md"),
    reply("continue", call="write_file", path="pets/cats.md", text="# Cats\n\nMia\n"),
    told("write_file", "Created pets/cats.md."),
    reply("finish", "Done."),
)
