"""Stands in for Jupyter. It starts the kernel, and then follows the orders in its arguments."""

import os
import sys
import time

from jupyter_client import KernelManager

manager = KernelManager(kernel_name="dibs")
manager.start_kernel()
client = manager.client()
client.start_channels()


def show(message):
    if message["msg_type"] == "stream":
        print(message["content"]["text"], end="", flush=True)
    if message["msg_type"] == "error":
        print(message["content"]["ename"], flush=True)


def interrupt_at_output(message):
    show(message)
    if message["msg_type"] == "stream":
        manager.interrupt_kernel()


def cell(code, hook=show):
    client.wait_for_ready()
    client.execute_interactive(code, output_hook=hook, stop_on_error=False)


def interrupted(code):
    cell(code, interrupt_at_output)


def pause(name):
    print(name, flush=True)
    while not os.path.exists(name):
        time.sleep(0.01)


def await_exit():
    print("exit code", manager.provisioner.process.wait(), flush=True)


try:
    for order in sys.argv[1:]:
        exec(order)
finally:
    client.stop_channels()
    manager.shutdown_kernel()
