"""Prints command lines that use each argument of the named methods. Run it in the Python of spdk-rpc."""

import argparse
import shlex
import sys

from spdk.spdk_rpc import create_parser

VALUES = {
    "nqn": ["nqn.2016-06.io.spdk:a b", "discovery"],
    "subnqn": ["nqn.2016-06.io.spdk:a", "discovery"],
    "masked_oncs": ["nvmcmps,reservs", "all"],
    "masked_fuses": ["fcws", "all"],
    "admin_cmd_passthru": ["identify_ctrlr,sanitize", "all"],
    "numa_id": ["-1"],
    "block_size": ["512", "4160"],
}


def values(action):
    if action.dest in VALUES:
        return VALUES[action.dest]
    if action.choices:
        return [str(choice) for choice in action.choices]
    return {int: ["7"], float: ["64", "0.3"]}.get(action.type, ["Some,Text"])


def uses(action):
    """Each way to write an argument, as a list of words."""
    if not action.option_strings:
        return [[value] for value in values(action)]
    if action.nargs == 0:
        return [[flag] for flag in action.option_strings]
    ways = [[flag, value] for flag in action.option_strings for value in values(action)]
    return ways + [[f"{flag}={value}"] for flag, value in ways]


def lines(parser):
    actions = [action for action in parser._actions if not isinstance(action, argparse._HelpAction)]
    groups = [group for group in parser._mutually_exclusive_groups if group.required]
    for chosen in [None, *actions]:
        needed = [action for action in actions if action.required or action is chosen]
        needed += [group._group_actions[0] for group in groups if chosen not in group._group_actions]
        if chosen and chosen.dest == "dif_type":
            needed += [action for action in actions if action.dest == "md_size"]
        for way in uses(chosen) if chosen else [None]:
            yield [word for action in needed for word in (way if action is chosen else uses(action)[0])]


if __name__ == "__main__":
    parsers = create_parser()[1].choices
    for name in sys.argv[1:]:
        for words in lines(parsers[name]) if name in parsers else []:
            print(shlex.join([name, *words]))
