"""A Scene in which the order of Operations shows."""

from pydantic import BaseModel

import sergent as sg


class Shelf(BaseModel):
    books: list[str] = []


class Put(sg.Operation[Shelf]):
    """Put a book at the end of the shelf."""

    book: str

    def apply(self, scene, context):
        scene.books.append(self.book)


class Take(sg.Operation[Shelf]):
    """Take a book off the shelf."""

    book: str

    def apply(self, scene, context):
        if self.book not in scene.books:
            raise sg.Reject(f"There is no {self.book}.")
        scene.books.remove(self.book)


class Books(sg.SceneLookup[Shelf]):
    """The books on the shelf."""

    def read(self, scene, context):
        return scene.books


def kit_with(*operations, lookups=()):
    return sg.configure_toolkit(
        Shelf, operations=[Put, Take, *operations], lookups=[Books, *lookups]
    )


def new_shelf():
    return sg.SharedSceneAuthority(Shelf(books=["Emma"]))


def put(book):
    return "put", {"book": book}


def take(book):
    return "take", {"book": book}


KIT = kit_with()
