"""Does what the text of `explain` says, in float64, knowing nothing but that text."""

import ast
import re
from collections import defaultdict

import numpy as np
import pandas as pd

from tests import reference

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
FUNCTIONS = reference.FUNCTIONS | {
    "abs": np.abs,
    "sin": lambda a: np.where(abs(a) > 2.0**20, 0.0, np.sin(a)),
    "sqrt": lambda a: np.sqrt(abs(a)),
    "slog": lambda a: np.sign(a) * np.log1p(abs(a)),
}
STEPS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
TESTS = {ast.Gt: np.greater, ast.Lt: np.less, ast.Eq: np.equal, ast.NotEq: np.not_equal}


def whole(model, digits=4):
    """The text with every level, which one with trees gives only on request."""
    has_trees = getattr(model.model_.form, "trees", None)
    return model.explain(top=10**9 if has_trees else None, digits=digits)


def unwrapped(text):
    """One line per bidder, named part and entry of the key."""
    body, _, key = text.partition("\nKey\n")
    body = re.sub(r"\n\nSummary\n.*?(?=\n\n\S)", "", body, flags=re.DOTALL)
    body = re.sub(r"\n {8,}(?! |where |if |elif |else:)", " ", body)
    return body.splitlines(), [line.strip() for line in re.sub(r"\n {4}", " ", key).splitlines()]


class Sheet:
    """The values of formulas on the rows of a frame, given the lines of a key."""

    def __init__(self, frame, key=()):
        self.frame, self.names, self.fills, self.tables = frame, {}, {}, {}
        for line in map(self._pythonic, key):
            if match := re.fullmatch(r"(S\d+) = (.+)", line):
                self.names[match[1]] = ast.literal_eval(match[2])
            elif match := re.fullmatch(r"((?:rate|code)\[.+?\]) = (.*)otherwise (.+)", line):
                table = ast.literal_eval("{" + match[2] + "}")
                self.tables[ast.unparse(ast.parse(match[1]))] = table, float(match[3])
            elif line.startswith("A missing number"):
                self.fills = {n: float(v) for n, v in re.findall(r"(\w+) = ([^,]+)", line)}

    def value(self, formula, parts=()):
        for name, part in parts:
            self.names[name] = self.value(part)
        with np.errstate(all="ignore"):
            result = self._run(ast.parse(self._pythonic(formula), mode="eval").body)
        return result + np.zeros(len(self.frame))

    def _pythonic(self, text):
        def translate(match):
            if match[1]:
                return f"column{list(self.frame).index(match[1].replace('``', '`'))}"
            return "**" if match[0] == "^" else match[0]

        return re.sub(rf"`((?:[^`]|``)+)`|{STRING}|\^", translate, text)

    def _raw(self, node):
        match = re.fullmatch(r"column(\d+)", node.id)
        return self.frame.iloc[:, int(match[1])] if match else self.frame[node.id]

    def _run(self, node):
        match node:
            case ast.Constant(value):
                return np.float64(value)
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name(name):
                return self._raw(node).astype(float).fillna(self.fills.get(name, 0)).to_numpy()
            case ast.UnaryOp(_, operand):
                return -self._run(operand)
            case ast.BinOp(left, ast.Pow(), _):
                return reference.clean(self._run(left) ** 2)
            case ast.BinOp(left, op, right):
                return reference.clean(STEPS[type(op)](self._run(left), self._run(right)))
            case ast.Call(ast.Name(name), args):
                return reference.clean(FUNCTIONS[name](*map(self._run, args)))
            case ast.List([condition]):
                return self._run(condition) * 1.0
            case ast.BoolOp(_, values):
                return np.all([self._run(value) for value in values], axis=0)
            case ast.Subscript(_, index):
                table, rest = self.tables[ast.unparse(node)]
                column = self._raw(index.elts[0] if isinstance(index, ast.Tuple) else index)
                return np.array([table.get(value, rest) for value in column], float)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], _):
                return self._raw(left).isna().to_numpy() ^ isinstance(op, ast.IsNot)
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                members = self.names.get(getattr(right, "id", None)) or ast.literal_eval(right)
                return self._raw(left).isin(members).to_numpy() ^ isinstance(op, ast.NotIn)
            case ast.Compare(left, [op], [ast.Constant(str(category))]):
                return self._raw(left).isin([category]).to_numpy() ^ isinstance(op, ast.NotEq)
            case ast.Compare(left, [op], [right]):
                return TESTS[type(op)](self._run(left), self._run(right))
        raise SyntaxError(ast.dump(node))


def as_frame(X):
    return X if hasattr(X, "columns") else pd.DataFrame(X).add_prefix("x")


def blocks(text, X):
    """Each heading, with the actions and the bids of the bidders under it. A tree is one bid."""
    lines, key = unwrapped(text)
    sheet, found = Sheet(as_frame(X), key), []
    branches = defaultdict(list)  # by block
    for line in filter(None, lines[3:]):
        if match := re.fullmatch(
            rf" +#\d+ +(?:\S+%  )? *(?:((?:{STRING}|[^:'`])+):  +)?(.+)", line
        ):
            found[-1][1].append((match[1], match[2], []))
        elif match := re.fullmatch(r"( +)(?:if |elif |else)(.*):(?: (\S+))?", line):
            branches[len(found) - 1].append((match.group(1, 3), match[2] or "1", []))
        elif match := re.fullmatch(r" +where (t\d+) = (.+)", line):
            (found[-1][1] or branches[len(found) - 1])[-1][2].append(match.groups())
        else:
            found.append((line.strip(), []))
    result = []
    for index, (heading, bidders) in enumerate(found):
        bids = [sheet.value(*b[1:]) for b in bidders]
        bids += [tree_value(sheet, branches[index])] if index in branches else []
        result.append((heading, [b[0] for b in bidders], np.array(bids)))
    return result


def tree_value(sheet, branches):
    value, waiting = np.zeros(len(sheet.frame)), {len(branches[0][0][0]): True}  # by indent
    for (indent, action), condition, parts in branches:
        taken = waiting[len(indent)] & (sheet.value(condition, parts) != 0)
        waiting[len(indent)], waiting[len(indent) + 2] = waiting[len(indent)] & ~taken, taken
        value[taken] += float(action or 0)
    return value


def scores(text, X):
    """A stack's score for each action, by its name in the text."""
    result = {}
    for heading, _, bids in blocks(text, X):
        limits = re.search(r"kept within (\S+) and (\S+)$", heading)
        if len(bids):
            best = bids.min(axis=0) if "the lowest bid" in heading else bids.max(axis=0)
            best = best.clip(*map(float, limits.groups())) if limits else best
        if match := re.fullmatch(r"Bids for (.+?)(, kept within .+)?", heading):
            result[match[1]] = best
        elif match := re.match(r"(?:Score of )?(.+) (?:=|always bids) ([^ ,]+)", heading):
            result[name := match[1]] = np.full(len(X), float(match[2]))
        elif heading.startswith("Level") and len(bids):
            result[name] += best
    return result


def choices(text, X):
    """A hierarchy's action for each row, by its name in the text. Bids tie as float32."""
    chosen = {}
    for heading, actions, bids in reversed(blocks(text, X)):
        if len(bids):
            options = np.array([chosen.get(action, [action] * len(X)) for action in actions])
            winners = np.float32(bids).argmax(axis=0)
            chosen[f"team {heading.split()[1]}"] = options[winners, np.arange(len(X))]
    return chosen["team 1"]
