"""Compares the names that the handlers' sources spell with the descriptors. No handler is run.

A method's code is what its entry in a handler table reaches, and what a function that names the method
reaches. The sources are read as clang-format leaves them: only what is at file scope begins a line.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

HANDLERS = [
    "lib/control/methods/*.c",
    "lib/control/bdev_kind.[ch]",
    "lib/control/upgrade/upgrade.c",
    "lib/module/**/*.c",
    "lib/schema/nvme.c",
]
CALLERS = ["lib/control/*.c", "lib/schema/ini.c", "app/heddlectl/*.c"]  # Only their method names are checked.

TYPES = ("string", "number", "boolean")
# For each accessor, which argument is the name. The functions that pass a name on to these are found.
ACCESSORS = {f"{prefix}_{kind}": 1 for prefix in ("call", "param", "put") for kind in TYPES}
ACCESSORS |= {f"method_{kind}": 2 for kind in TYPES}
ACCESSORS |= {f"json_object_{verb}": 1 for verb in ("get", "set", "set_new", "del")} | {"param_join": 1}
WRITERS = ("put_", "json_object_set", "json_object_del")

# The members of a saved entry, and the functions that read a result and no parameters.
ENTRY_MEMBERS = {"method", "params"}
READ_RESULTS = {"put_tcp", "put_core_times"}
# The functions that read the saved parameters of every method.
READ_ALL = {"count_users", "names_key", "is_connected_with", "accept_disk", "forget_identity"}
# The methods whose saved parameters can be call->parent.
PARENTS = {"nvmf_create_subsystem", "nvmf_subsystem_add_ns"}
# The layer below applies these defaults, which it shares with the descriptors through util/defaults.h.
APPLIED_BELOW = {"trsvcid", "zerocopy_threshold", "keep_alive_timeout_ms", "timeout_us"}

STRING = r'"(?:\\.|[^"\\\n])*"'
TOKEN = re.compile(rf"/\*.*?\*/|{STRING}|'(?:\\.|[^'\\\n])*'|\w+|->|\S", re.DOTALL)
MACRO = re.compile(r"^#define (\w+)((?:.*\\\n)*.*)", re.MULTILINE)
METHOD_NAME = re.compile(
    r'(?:"setting\\t|\b(?:schema_find|registry_find)\("'
    r'|\b(?:client_call|client_query|client_list_if_offered|plan_add|add_call)\([^,()]+, "'
    r'|\bstrcmp\([\w>-]*\bmethod(?:->name)?, ")(\w+)'
)


@dataclass(eq=False)
class Definition:
    """A function, a variable or a macro."""

    path: str
    name: str
    tokens: list
    is_static: bool = True
    arguments: list = field(default_factory=list)
    calls: list | None = None


@dataclass(frozen=True)
class Access:
    accessor: str
    name: str
    subject: str  # The expression for the object.
    fallback: str
    is_from_table: bool  # Then the names may differ in type.


def tokenize(text):
    return [token for token in TOKEN.findall(text) if not token.startswith("/*")]


def split(tokens, opening):
    """The items between the bracket at `opening` and its partner, each as a list of tokens."""
    items, depth = [[]], 0
    for token in tokens[opening + 1 :]:
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            break
        if token == "," and depth == 0:
            items.append([])
        else:
            items[-1].append(token)
    return [item for item in items if item]


def expand(text):
    """Without comments, with the file's string macros replaced, and with adjacent literals joined."""
    text = TOKEN.sub(lambda token: "" if token[0].startswith("/*") else token[0], text)
    for name, value in re.findall(rf"^#define (\w+) ({STRING})$", text, re.MULTILINE):
        text = re.sub(rf"(?<!#define )\b{name}\b", lambda _, value=value: value, text)
    return re.sub(rf"{STRING}(?:\s*{STRING})*", lambda run: re.sub(r'(?<=.)(?<!\\)"\s*"', "", run[0]), text)


def parse(path, text):
    for name, body in MACRO.findall(text):
        yield Definition(path, name, tokenize(body), is_static=path.endswith(".c"))
    text = re.sub(r"^#.*", "", MACRO.sub("", text), flags=re.MULTILINE)
    tokens, depth = [], 0
    for token in tokenize(text):
        tokens.append(token)
        depth += (token in "([{") - (token in ")]}")
        is_function = depth == 0 and token == "}" and tokens[tokens.index("{") - 1] == ")"
        if is_function:
            opening = tokens.index("(")
            arguments = [item[-1] for item in split(tokens, opening)]
            yield Definition(path, tokens[opening - 1], tokens, tokens[0] == "static", arguments)
        elif depth == 0 and token == ";" and "=" in tokens and tokens[0] != "_Static_assert":
            name = re.search(r"(\w+) (?:\[[^]]*\] )*=", " ".join(tokens))[1]
            yield Definition(path, name, tokens, tokens[0] == "static")
        if is_function or (depth == 0 and token == ";"):
            tokens = []


class Code:
    def __init__(self, texts):
        self.definitions = [each for path, text in texts.items() for each in parse(path, text)]
        self.by_name = {(each.path if each.is_static else None, each.name): each for each in self.definitions}

    def find(self, user, name):
        return self.by_name.get((user.path, name)) or self.by_name.get((None, name))

    def reach(self, user, tokens, found):
        """Adds to `found` what the tokens refer to, directly or not. A member's name refers to nothing."""
        for before, token in zip(["", *tokens], tokens, strict=False):
            target = before not in (".", "->") and self.find(user, token)
            if target and target not in found:
                found.add(target)
                self.reach(target, target.tokens, found)
        return found

    def handlers(self):
        """Each entry of a handler table, as (table, method, tokens)."""
        for each in self.definitions:
            if not each.arguments and re.match(r"(static )?const struct handler \w+ ", " ".join(each.tokens)):
                for index, token in enumerate(each.tokens):
                    if token == "{" and each.tokens[index + 1][0] == '"':
                        entry = [word for item in split(each.tokens, index) for word in item]
                        yield each, entry[0].strip('"'), entry

    def names_in(self, user, argument):
        """The names that an argument can be: a literal, or the first string in each row of a table."""
        if argument[1:2] != ["["]:
            return [token.strip('"') for token in argument if token[0] == '"']
        tokens = (self.find(user, argument[0]) or user).tokens
        start = tokens.index(argument[0])
        rows = split(tokens, tokens.index("{", start)) if "=" in tokens[start : start + 5] else []
        return [name for row in rows for name in self.names_in(user, row)[:1]]

    def calls(self, user, index):
        """The calls of accessors that the call at `index` leads to, as (accessor, [object, name, ...])."""
        name, arguments = user.tokens[index], split(user.tokens, index + 1)
        callee = self.find(user, name)
        if name in ACCESSORS:
            yield name, arguments[ACCESSORS[name] - 1 :]
        elif callee and callee.arguments:
            given = dict(zip(callee.arguments, arguments, strict=False))
            for accessor, inner in self.calls_in(callee):
                if inner[1][0] in given and len(inner[1]) == 1:
                    yield accessor, [given.get(item[0], item) if len(item) == 1 else item for item in inner]

    def calls_in(self, user):
        if user.calls is None:
            user.calls = []  # For a function that calls itself.
            starts = [index for index, token in enumerate(user.tokens[1:]) if token == "("]
            user.calls = [call for index in starts for call in self.calls(user, index)]
        return user.calls

    def accesses(self, user):
        for accessor, (subject, name, *rest) in self.calls_in(user):
            fallback = "".join(rest[0]) if rest and accessor in ("param_number", "param_boolean") else "0"
            if not accessor.startswith(WRITERS) or {"params", "saved"} & set(subject):
                for each in self.names_in(user, name):
                    yield Access(accessor, each, "".join(subject), fallback, "[" in name)


def read_sources(root, patterns):
    # A module's metrics read the results of methods, and no parameters.
    paths = sorted(path for pattern in patterns for path in root.glob(pattern) if path.name != "metrics.c")
    return {str(path.relative_to(root)): path.read_text() for path in paths}


def check_methods(descriptors, code, texts):
    handled = set()
    for table, method, _ in code.handlers():
        if "[" in table.tokens:
            handled.add(method)
        if method not in descriptors:
            yield f"{table.path}: there is no method '{method}'"
    for method in descriptors.keys() - handled:
        yield f"{method} has no handler"
    for path, text in texts.items():
        for method in set(METHOD_NAME.findall(text)) - descriptors.keys():
            yield f"{path}: there is no method '{method}'"


def find_owners(code):
    """Three sets of methods for each definition. It serves their calls, shares their kind, or names them."""
    served, related, named, groups = (defaultdict(set) for _ in range(4))
    entries = []
    for table, method, entry in code.handlers():
        # A query has no kind, and may list the objects of any method in its file.
        group = code.find(table, entry[entry.index("&") + 1]) if "&" in entry else table.path
        groups[group].add(method)
        groups[table.path].add(method)
        entries.append((method, group, code.reach(table, entry, set())))
    for method, group, reached in entries:
        for each in reached:
            served[each].add(method)
            related[each] |= groups[group]
    for each in code.definitions:
        related.setdefault(each, groups[each.path])

    spelt = {
        each: set(METHOD_NAME.findall("".join(each.tokens))) for each in code.definitions if each.arguments
    }
    for function, own in spelt.items():
        # A function that returns saved parameters names their method for its callers.
        callees = {code.find(function, token) for token in function.tokens} & spelt.keys()
        methods = own.union(*(spelt[callee] for callee in callees if "json_t" in callee.tokens[:3]))
        for each in code.reach(function, function.tokens, {function}) if methods else ():
            named[each] |= methods
    return served, related, named


def needs_default(param):
    return param["has_default"] and param["name"] not in APPLIED_BELOW


def check_access(access, params):
    """`params` are those of that name in the methods that the code may be reading."""
    kind = access.accessor.rpartition("_")[2]
    if not params:
        yield "is not a parameter of the methods that this serves"
    elif kind in TYPES and not access.is_from_table and all(param["type"] != kind for param in params):
        yield f"is not a {kind}"
    elif access.fallback not in ("0", "false"):
        yield f"has the fallback {access.fallback}; put it in the descriptor"
    elif access.accessor in ("param_number", "param_boolean") and any(map(needs_default, params)):
        yield f"has a default; read it with call_{kind}() or method_{kind}()"


def check_params(descriptors, code):
    served, related, named = find_owners(code)
    readers = defaultdict(set)
    for each in code.definitions:
        for access in code.accesses(each):
            if each.name in READ_RESULTS or (
                access.subject.endswith("entry") and access.name in ENTRY_MEMBERS
            ):
                continue
            methods = served[each] | named[each]
            if not access.accessor.startswith(WRITERS):
                for method in methods:
                    readers[method, access.name].add(access.accessor)
            if each.name in READ_ALL:
                methods = descriptors.keys()
            elif "call->parent" in access.subject:
                methods = PARENTS
            elif access.subject in ("call", "call->params") and not access.accessor.startswith("method_"):
                methods = served[each]
            else:
                methods |= related[each]
            params = [
                p for method in methods for p in descriptors.get(method, ()) if p["name"] == access.name
            ]
            for problem in check_access(access, params):
                yield f"{each.path}: {each.name}: '{access.name}' {problem}"
    for method, params in descriptors.items():
        for param in params:
            name, accessors = param["name"], readers[method, param["name"]]
            if param["has_effect"] and not accessors:
                yield f"{method}: no handler reads '{name}'"
            elif needs_default(param) and not any(
                each.startswith(("call_", "method_")) for each in accessors
            ):
                yield f"{method}: no handler takes the default of '{name}'"


def check(descriptors, handlers, callers):
    """The problems, sorted. `handlers` and `callers` are {path: text}."""
    texts = {path: expand(text) for path, text in (handlers | callers).items()}
    code = Code({path: texts[path] for path in handlers})
    return sorted({*check_methods(descriptors, code, texts), *check_params(descriptors, code)})
