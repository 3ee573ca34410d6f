"""Kills writers of one stored Scene, thousands of times, and checks what they leave behind.

`work` has the jobs, `planner` draws them, and a `writer` does them until it is killed. `driver`
keeps the writers going and notes their answers in the `model`. `checks` holds the database to that.
"""
