"""Every term of a spec, parsed and matched to the columns of the data."""

import ast
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from tfp_joint.data.source import Source
from tfp_joint.errors import SpecError, TermError, raise_all, suggest
from tfp_joint.spec import Spec
from tfp_joint.spec.schema import Key
from tfp_joint.spec.terms import Expression, Term, parse_expression, parse_term

TIME: Key = ("data", "time")
END: Key = ("data", "follow_up_end")
ORIGIN: Key = ("data", "time_origin")
WHERE: Key = ("data", "where")
OUTCOME: Key = ("longitudinal", "outcome")
FIXED: Key = ("longitudinal", "covariates")
SLOPES: Key = ("longitudinal", "random_effects", "slopes")
VISITS: Key = ("visits", "covariates")
GROUPS: Key = ("longitudinal", "random_effects", "groups")
VISIT_GROUPS: Key = ("visits", "groups")
EXIT: Key = ("terminal", 0, "time")
ENTRY: Key = ("terminal", 0, "entry")


class Plan:
    """The expressions and lists of terms of a spec, by key. Building it reports all their faults at once."""

    def __init__(self, spec: Spec, source: Source, optional: Collection[Key | str] = ()) -> None:
        """An expression whose key or section is `optional` is left out if the data lack its columns."""
        self.spec, self._source = spec, source
        self._problems = list(source.problems)
        data, outcome = spec.data, spec.longitudinal
        end = None if data.follow_up_end == "last_visit" and not source.find("last_visit") else data.follow_up_end
        texts = {TIME: data.time, END: end, ORIGIN: data.time_origin, WHERE: data.where, OUTCOME: outcome.outcome}
        if spec.terminal:
            texts |= {EXIT: spec.terminal[0].time, ENTRY: spec.terminal[0].entry}
            texts |= {("terminal", i, "event"): cause.event for i, cause in enumerate(spec.terminal)}
        self.expressions: dict[Key, Expression] = {}
        for key, text in texts.items():
            if text is not None:
                with self._collect(key, text), suppress(*[TermError] * (key[0] in optional or key in optional)):
                    self.expressions[key] = self._column(text) or parse_expression(text, source.resolve)

        lists = {FIXED: outcome.covariates, SLOPES: outcome.random_effects.slopes}
        lists[VISITS] = spec.visits.covariates if spec.visits else ()
        lists |= {key: component.terms() for key, component in spec.components().items()}
        lists |= {("terminal", i, "covariates"): cause.covariates for i, cause in enumerate(spec.terminal)}
        self.terms: dict[Key, list[Term]] = {key: [] for key in lists}
        for key, entries in lists.items():
            for index, text in enumerate(entries):
                with self._collect((*key, index), text):
                    column = self._column(text)
                    self.terms[key].append(Term(text, "{0}", (column,)) if column else parse_term(text, source.resolve))

        groups = {GROUPS: outcome.random_effects.groups, VISIT_GROUPS: spec.visits.groups if spec.visits else ()}
        for key, names in groups.items():
            for index, name in enumerate(dict.fromkeys(names)):
                with self._collect((*key, index), name):
                    node = ast.Call(ast.Name("C"), [], [ast.keyword("x", ast.Name(source.resolve(name)))])
                    self.terms.setdefault(key, []).append(Term(name, "{0}", (Expression(node, f"C({name})"),)))

        self.references: dict[str, str] = {}
        for name, level in data.reference.items():
            with self._collect(("data", "reference", name), name):
                self.references[source.resolve(name)] = level
        for association in spec.association:
            for text in association.exclude:
                if text not in lists[VISITS]:
                    advice = suggest(text, lists[VISITS])
                    self._problems.append(
                        f"{spec.locate('association', 'exclude')}: '{text}' is not a visit covariate. {advice}"
                    )
        raise_all(SpecError, self._problems)
        source.trust([name for name, labels in self.model_columns() if not labels])

    def _column(self, text: str) -> Expression | None:
        found = self._source.find(text)
        return Expression.column(found, text) if found else None

    @contextmanager
    def _collect(self, key: Key, text: str) -> Iterator[None]:
        try:
            with self.about(key, text):
                yield
        except SpecError as error:
            self._problems.append(str(error))

    @contextmanager
    def about(self, key: Key, text: str) -> Iterator[None]:
        """Start any `TermError` from inside with the place in the spec and the term."""
        try:
            yield
        except TermError as error:
            shown = "" if f"'{text}'" in str(error) else f"in '{text}', "
            raise SpecError(f"{self.spec.locate(*key)}: {shown}{error}") from None

    def factors(self) -> list[tuple[Key, Expression]]:
        """Each factor of each covariate, with its key."""
        return [
            ((*key, i), factor)
            for key, terms in self.terms.items()
            for i, term in enumerate(terms)
            for factor in term.factors
        ]

    def model_columns(self) -> list[tuple[str, bool]]:
        """The columns that the model reads, each with whether it is read as labels by C()."""
        used = [x for key, x in self.expressions.items() if key != WHERE] + [factor for _, factor in self.factors()]
        found: dict[tuple[str, bool], None] = {}

        def visit(node: ast.AST, labels: bool) -> None:
            if isinstance(node, ast.Name):
                found[node.id, labels] = None
            elif isinstance(node, ast.Call):
                for keyword in node.keywords:
                    visit(keyword.value, getattr(node.func, "id", None) == "C")
            else:
                for child in ast.iter_child_nodes(node):
                    visit(child, False)

        for expression in used:
            visit(expression.node, False)
        return list(found)
