"""A subject with a terminal event, by brute force over its frailty and random effects. See `oracle`."""

import itertools

import numpy as np
import pandas as pd
from scipy import special, stats

import oracle


class Mortal(oracle.Subject):
    """`causes` maps the prefix of each Weibull cause's parameters to its event column; all have the covariate `arm`.

    The terminal time is `end`. Between visits `age` and `time` move, and the rest are held.
    """

    def __init__(self, rows, p, x, w, causes, slopes=(), **options):
        super().__init__(rows, p, x, w, slopes, **options)
        self.causes, self.slopes = causes, list(slopes)
        sd, correlation = p["random_sd"], np.eye(len(p["random_sd"]))
        correlation[np.triu_indices(len(sd), 1)] = correlation[np.tril_indices(len(sd), -1)] = p.get("random_corr", [])
        self.effects = np.outer(sd, sd) * correlation

    def at(self, times):
        rows = self.rows.iloc[np.maximum(np.searchsorted(self.rows["time"], times, "right") - 1, 0)]
        return rows.assign(time=times, age=rows["age"] + times - rows["time"])

    def z(self, rows):
        return np.column_stack([np.ones(len(rows)), *(rows[name] for name in self.slopes)])

    def particles(self, rows, *, gaps=True):
        """u, b and log mass, which add up to the density of the gaps and of these outcomes: [u, nodes, …]."""
        standard = np.linspace(-7, 7, 141) if self.w is not None else np.zeros(1)
        u = standard * self.p.get("frailty_sd", 0)
        mass = special.log_softmax(-(standard**2) / 2) + self.log_outcomes(rows)(u)
        mass += self.log_gaps()(u) if gaps and self.w is not None else 0
        cross = self.effects @ self.z(rows).T
        gain = np.linalg.solve(self.covariance(rows), cross.T).T if len(rows) else cross
        centre = (rows["y"].to_numpy() - oracle.powers(u) @ self.mean(rows)) @ gain.T
        nodes, weights = special.roots_hermitenorm(60 // len(self.effects))
        index = np.array(list(itertools.product(range(len(nodes)), repeat=len(self.effects))))
        b = centre[:, None] + nodes[index] @ np.linalg.cholesky(self.effects - gain @ cross.T).T
        return u, b, mass[:, None] + np.log(weights / weights.sum())[index].sum(1)

    def log_hazard(self, prefix, u, b, times):
        p, rows = self.p, self.at(times)
        value, frailty = (p.get(f"{prefix}_association_{x}", 0) for x in ("current_value", "frailty"))
        if f"{prefix}_association" in p:
            value, frailty = np.roll([p[f"{prefix}_association"], 0], self.causes[prefix][1] == "frailty")
        shape = p[f"{prefix}_shape"]
        fixed = p[f"{prefix}_log_rate"] + p[prefix][0] * rows["arm"].to_numpy() + np.log(shape * times ** (shape - 1))
        path = (oracle.powers(u) @ self.mean(rows))[:, None] + b @ self.z(rows).T
        return fixed + value * path + frailty * u[:, None, None]

    def cumulative(self, u, b, start, stop):
        cuts = np.unique(np.clip(np.r_[start, self.rows["time"], stop], start, stop)) ** (1 / 3)
        nodes, weights = special.roots_sh_legendre(14)
        v = (cuts[:-1, None] + np.diff(cuts)[:, None] * nodes).ravel()
        weights = 3 * v**2 * np.outer(np.diff(cuts), weights).ravel()
        return sum(np.exp(np.minimum(self.log_hazard(x, u, b, v**3), 200)) @ weights for x in self.causes)

    def posterior(self, rows=None):
        """The particles, with the terminal likelihood in their masses."""
        u, b, mass = self.particles(self.seen if rows is None else rows)
        end = self.rows["end"].iloc[0]
        for prefix, (column, _) in self.causes.items():
            if self.rows[column].iloc[0]:
                mass = mass + self.log_hazard(prefix, u, b, np.array([end]))[..., 0]
        return u, b, mass - self.cumulative(u, b, 0, end)

    def log_likelihood(self, rows=None):
        u, b, mass = self.particles(self.seen[:0], gaps=False)
        return special.logsumexp(self.posterior(rows)[2]) - special.logsumexp(
            mass - self.cumulative(u, b, 0, self.origin)
        )

    def trajectory(self, times):
        """The posterior mean and SD of the trajectory."""
        (u, b, mass), rows, size = self.posterior(), self.at(times), len(self.seen)
        both = pd.concat([self.seen, rows])
        rest = self.covariance(both) - self.z(both) @ self.effects @ self.z(both).T
        gain = np.linalg.solve(rest[:size, :size], rest[:size, size:])
        path = (oracle.powers(u) @ self.mean(both))[:, None] + b @ self.z(both).T
        means = path[..., size:] + (self.seen["y"].to_numpy() - path[..., :size]) @ gain
        share = special.softmax(mass)[..., None]
        mean = (share * means).sum((0, 1))
        own = np.diag(rest[size:, size:] - rest[size:, :size] @ gain) - self.p["residual_sd"] ** 2
        return mean, np.sqrt(own + (share * (means - mean) ** 2).sum((0, 1)))

    def survival(self, times):
        u, b, mass = self.posterior()
        return [
            (special.softmax(mass) * np.exp(-self.cumulative(u, b, self.rows["end"].iloc[0], t))).sum() for t in times
        ]


def mortal_frame(late=False):
    """Eight subjects, with two causes, a covariate that jumps, and a subject with no outcome."""
    random, parts = np.random.default_rng(5), []
    for subject, count in enumerate((1, 2, 2, 3, 3, 4, 6, 5)):
        time = np.cumsum(np.r_[late * (subject % 3) * 0.8, random.uniform(0.2, 0.9, count - 1)])
        y = 50 + 2 * random.normal() - time + random.normal(size=count) + (np.nan if subject == 1 else 0)
        rest = {"arm": subject % 2, "died": int(subject % 3 == 0), "moved": int(subject in (2, 7)), "y": y}
        moving = {"age": random.uniform(6, 10) + time, "dose": random.normal(size=count)}
        parts.append(
            pd.DataFrame({"id": f"s{subject}", "time": time, "end": time[-1] + random.uniform(0.1, 1)} | moving | rest)
        )
    return pd.concat(parts, ignore_index=True)


def mild_values(model):
    """Of every variable: values under which `mortal_frame` is plausible."""
    known = {
        "longitudinal": [-0.3, 0.5],
        "intercept": 49,
        "random_sd": [1.5, 0.4, 0.3],
        "random_partial_corr": [0.3, -0.2, 0.4],
        "process_sd": 0.8,
        "process_length_scale": 1.2,
        "residual_sd": 0.9,
        "residual_df": 3.5,
        "visits": [0.1, -0.2],
        "visits_shape": 1.4,
        "visits_log_rate": 0.3,
        "frailty_sd": 0.6,
        "association": -0.8,
    }
    endings = {"shape": 1.3, "log_rate": -1.5, "association": -0.4, "current_value": -0.4, "frailty": 0.7, "sd": 0.7}

    def value(variable):
        name = variable.name.removesuffix("_at_mean")
        if "group_effect" in name:
            return stats.norm.ppf(np.linspace(0.2, 0.9, variable.size))
        found = known.get(name, next((x for end, x in endings.items() if name.endswith(end)), 0.35))
        found = -found / 2 if name.startswith("terminal_moved_association") else found
        return np.resize(np.asarray(found, float), () if variable.scalar else variable.size)

    return {variable.name: value(variable) for variable in model.inputs.variables}
