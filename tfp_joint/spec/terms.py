"""The grammar of terms, and the list of what they may use.

A term's text is parsed into a tree, checked against that list, and later interpreted node by node. It is
never given to `eval`, and formulaic sees only names and numbers that were generated from the tree.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass

from tfp_joint import limits
from tfp_joint.errors import TermError, suggest

# Each function's arguments. Those in OPTIONAL may be left out; all but `x` and `y` are constants.
ELEMENTWISE = dict.fromkeys(("I", "log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "is_missing"), ("x",))
ELEMENTWISE |= dict.fromkeys(("minimum", "maximum", "fill"), ("x", "y"))  # type: ignore[arg-type]
HISTORY = {"visit_count": ("window",), "lag": ("x", "first"), "ever": ("x",), "previous_gap": ("first",)}
BASES = {
    "bs": ("x", "df", "knots", "degree"),
    "cr": ("x", "df", "knots"),
    "poly": ("x", "degree"),
    "center": ("x",),
    "scale": ("x",),
}
FUNCTIONS: dict[str, tuple[str, ...]] = {**ELEMENTWISE, **HISTORY, **BASES, "C": ("x", "reference")}
OPTIONAL = ("first", "df", "knots", "degree", "reference")

_OPERATORS = (
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.BitAnd, ast.BitOr, ast.And, ast.Or),
    *(ast.UAdd, ast.USub, ast.Not, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
_TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')|(?P<quoted>`[^`]+`)|(?P<date>\d{4}-\d\d-\d\d)"""
    r"""|(?P<other_date>\d{1,4}(?P<mark>[-/.])(?:\d\d?|[A-Za-z]{3})(?P=mark)\d{1,4}(?![\d.]))|(?P<code>0\d+(?![\d.eE]))"""
    r"""|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"""
    r"""|(?P<name>[^\W\d][\w.]*)(?P<use>\s*(?:\(|=(?!=)))?|(?P<other>[-+*/%^:&|<>=!(),\[\]\s])|(?P<bad>.)""",
    re.DOTALL,
)
_WORDS = {"and": "and", "or": "or", "not": "not", "in": "in"} | {
    spelling: word for word in ("True", "False") for spelling in (word, word.lower(), word.upper())
}
_TREATMENT = re.compile(r"""(?:contr\.treatment|Treatment)\(\s*(?:(?:base|reference)\s*=)?("[^"]*"|'[^']*'|[^()]*)\)""")

Resolve = Callable[[str], str]
"""From a name in a term to the column that it means. Raises `TermError` if there is none."""


@dataclass(frozen=True)
class Expression:
    """A checked tree. Its `Name`s are columns, and its calls have every argument by keyword."""

    node: ast.expr
    label: str

    @classmethod
    def column(cls, name: str, label: str) -> "Expression":
        """A whole column, whatever characters its name has."""
        return cls(ast.Name(name), label)

    def columns(self, *, lagged: bool = True) -> list[str]:
        """The columns that it reads; with `lagged` false, only those that it reads at the current visit."""

        def visit(node: ast.AST) -> list[str]:
            if isinstance(node, ast.Name):
                return [node.id]
            if isinstance(node, ast.Call):
                inner = [] if function_of(node) == "lag" and not lagged else node.keywords
                return [name for keyword in inner for name in visit(keyword.value)]
            return [name for child in ast.iter_child_nodes(node) for name in visit(child)]

        return list(dict.fromkeys(visit(self.node)))

    def calls(self, *functions: str) -> list[ast.Call]:
        """Its calls to any of `functions`."""
        return [node for node in ast.walk(self.node) if isinstance(node, ast.Call) and function_of(node) in functions]


@dataclass(frozen=True)
class Term:
    """One entry of a list of covariates: a formula of `+`, `:` and `*`, in which `{0}` is the first factor."""

    text: str
    formula: str
    factors: tuple[Expression, ...]


def function_of(node: ast.AST) -> str | None:
    """The function that `node` calls, if it is a call."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def arguments_of(node: ast.Call) -> dict[str, ast.expr]:
    """A checked call's arguments, by name."""
    return {str(keyword.arg): keyword.value for keyword in node.keywords}


def parse_expression(text: str, resolve: Resolve) -> Expression:
    """Arithmetic, comparisons and functions of columns, with one value for each row."""
    parser = _Parser(text, resolve)
    return parser.expression(parser.tree, basis=False)


def parse_term(text: str, resolve: Resolve) -> Term:
    """A covariate, or several joined by `+`, `:` and `*`."""
    parser = _Parser(text, resolve)

    def leaves(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult | ast.MatMult):
            return leaves(node.left) + leaves(node.right)
        if isinstance(node, ast.Constant):
            raise TermError("a constant is not a covariate; the intercept is implied.")
        if not isinstance(node, ast.Name | ast.Call):
            raise TermError(f"put arithmetic and comparisons inside I(), as in I({text}).")
        return [node]

    nodes, formula = leaves(parser.tree), parser.source
    for index, node in reversed(list(enumerate(nodes))):
        formula = f"{formula[: node.col_offset]}{{{index}}}{formula[node.end_col_offset :]}"
    if _expanded_size(parser.tree) > limits.DESIGN_COLUMNS:
        raise TermError(f"it expands past the limit of {limits.DESIGN_COLUMNS} design columns.")
    return Term(text, formula.replace("@", ":"), tuple(parser.expression(node, basis=True) for node in nodes))


def _expanded_size(node: ast.expr) -> int:
    if not isinstance(node, ast.BinOp):
        return 1
    left, right = _expanded_size(node.left), _expanded_size(node.right)
    return {ast.Add: left + right, ast.MatMult: left * right}.get(type(node.op), left * right + left + right)


class _Parser:
    """Swaps names and quoted text for plain placeholders, so that Python's parser can find the structure."""

    def __init__(self, text: str, resolve: Resolve) -> None:
        self.resolve = resolve
        self.tokens: list[str] = []
        text = _TREATMENT.sub(r"reference=\1", text.translate(str.maketrans("“”‘’−", "\"\"''-")))
        self.source = _TOKEN.sub(self._swap, text).strip()
        try:
            self.tree = ast.parse(self.source, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise TermError(
                "it is neither a column nor a valid term. Inside a term, write a name with spaces in "
                "`backticks`, text in quotes, and equality as ==."
            ) from None

    def _swap(self, token: re.Match[str]) -> str:
        if token["bad"]:
            raise TermError(f"the character {token['bad']!r} is not allowed in a term.")
        if token["other_date"]:
            raise TermError(f"write {token[0]} as a date like 2020-01-31 or, if it is arithmetic, with spaces.")
        if token["other"]:
            return {":": "@", "^": "**"}.get(token["other"], token["other"].strip() or " ")
        if token["number"]:
            return re.sub(r"^0+(?=\d)", "", token["number"]).encode("ascii", "replace").decode()
        if token["name"] in _WORDS:
            return _WORDS[token["name"]] + (token["use"] or "")
        if token["use"]:
            name = token["name"].removeprefix("np.")
            if "(" in token["use"] and name not in FUNCTIONS:
                raise TermError(f"'{name}' is not a function that terms may use. {suggest(name, FUNCTIONS)}")
            return name.encode("ascii", "replace").decode() + token["use"].strip()
        self.tokens.append(f"'{token[0]}'" if token["date"] or token["code"] else token[0])
        return f"_{len(self.tokens) - 1}_"

    def expression(self, node: ast.expr, *, basis: bool) -> Expression:
        checked = self._check(node, 0, basis)
        if function_of(node) == "C":  # the reference level is no part of the name
            node = ast.Call(ast.Name("C"), [node.args[0] if node.args else arguments_of(node)["x"]], [])  # type: ignore[attr-defined,arg-type]
        label = re.sub(r"\b_(\d+)_\b", lambda found: self.tokens[int(found[1])], ast.unparse(node))
        return Expression(checked, label.strip("`") if isinstance(node, ast.Name) else label)

    def _check(self, node: ast.expr, depth: int, basis: bool = False) -> ast.expr:
        """A copy of `node` built only from what is allowed."""
        if depth > limits.TERM_DEPTH:
            raise TermError(f"it is nested past the limit of {limits.TERM_DEPTH} levels.")

        def check(child: ast.expr) -> ast.expr:
            return self._check(child, depth + 1)

        match node:
            case ast.Name(id=name) if re.fullmatch(r"_\d+_", name):
                token = self.tokens[int(name.strip("_"))]
                return ast.Constant(token[1:-1]) if token[0] in "\"'" else ast.Name(self.resolve(token.strip("`")))
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return ast.Constant(float(number))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return check(ast.Constant(-number))
            case ast.UnaryOp(op=op) if isinstance(op, _OPERATORS):
                return ast.UnaryOp(node.op, check(node.operand))
            case ast.BinOp(op=op) if isinstance(op, _OPERATORS):
                return ast.BinOp(check(node.left), node.op, check(node.right))
            case ast.BoolOp():
                return ast.BoolOp(node.op, [check(value) for value in node.values])
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[options]):
                return ast.Compare(check(node.left), node.ops, [self._constants(options, depth)])
            case ast.Compare() if any(
                isinstance(x, ast.BinOp) and isinstance(x.op, ast.BitAnd | ast.BitOr) for x in node.comparators
            ):
                raise TermError("join comparisons with `and` and `or`, or put each in brackets.")
            case ast.Compare(ops=ops) if not any(isinstance(op, ast.In | ast.NotIn) for op in ops):
                return ast.Compare(check(node.left), ops, [check(x) for x in node.comparators])
            case ast.Call(func=ast.Name(id=name)) if name in FUNCTIONS:
                if name in BASES and not basis:
                    raise TermError(f"{name}() makes design columns, so it can only be a factor of a covariate.")
                return self._call(node, name, depth)
        raise TermError(
            "it uses something that terms do not have: only columns, arithmetic, comparisons and functions."
        )

    def _call(self, node: ast.Call, name: str, depth: int) -> ast.Call:
        wanted = FUNCTIONS[name]
        given = dict(zip(wanted, node.args, strict=False)) | {str(k.arg): k.value for k in node.keywords}
        complete = all(key in given or key in OPTIONAL for key in wanted)
        if len(given) != len(node.args) + len(node.keywords) or given.keys() - set(wanted) or not complete:
            raise TermError(f"the arguments of {name}() are: {', '.join(wanted)}.")
        keywords = []
        for key, value in given.items():
            checked = self._constants(value, depth) if key == "knots" else self._check(value, depth + 1)
            constants = checked.elts if isinstance(checked, ast.List) else [checked]
            kinds = (str, float) if key == "reference" or (key, name) == ("first", "lag") else float
            if key not in ("x", "y") and not all(isinstance(getattr(c, "value", None), kinds) for c in constants):
                raise TermError(f"`{key}` in {name}() must be a {'constant' if key == 'reference' else 'number'}.")
            if key in ("window", "df", "degree") and not 0 < ast.literal_eval(checked) < 1e15:
                raise TermError(f"`{key}` in {name}() must be above zero.")
            if key in ("df", "degree") and ast.literal_eval(checked) % 1:
                raise TermError(f"`{key}` in {name}() must be a whole number.")
            keywords.append(ast.keyword(key, checked))
        return ast.Call(ast.Name(name), [], keywords)

    def _constants(self, node: ast.expr, depth: int) -> ast.List:
        items = [self._check(x, depth + 1) for x in (node.elts if isinstance(node, ast.List | ast.Tuple) else [node])]
        if not items or not all(isinstance(item, ast.Constant) for item in items):
            raise TermError('a list holds numbers or quoted text, as in [1, 2] or ["a", "b"].')
        return ast.List(items)
