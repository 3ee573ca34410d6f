"""Sergent added to an application that uses SQLAlchemy's ORM: `python -m examples.sqlalchemy_app`.

`application.py` is what was there before, and `assistant.py` is all that is added.
"""
