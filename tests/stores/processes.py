"""Processes that start in milliseconds: they are forked from a server that has done the imports."""

import multiprocessing

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["tests.stores.preload"])


def spawn(function, *arguments):
    process = forks.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def kill(process):
    process.kill()
    process.join()
