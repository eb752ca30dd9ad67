"""The pbc model with death, as an expert would write it in NumPyro. Prints its smallest bulk ESS."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from arviz_stats.base import array_stats

NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)


def model(subject, time, y, drug, end, dead):
    """The random effects are centred, which suits six measurements a subject."""
    alpha = numpyro.sample("alpha", dist.Normal(0, 3).expand([2, 2]))
    sd = numpyro.sample("sd", dist.HalfNormal(2.5).expand([2]))
    correlation = numpyro.sample("correlation", dist.Uniform(-1, 1))
    noise = numpyro.sample("noise", dist.HalfNormal(2.5))
    shape = numpyro.sample("shape", dist.LogNormal(0, 1))
    log_rate, effect, link = numpyro.sample("hazard", dist.Normal(0, 5).expand([3]))
    root = sd[:, None] * jnp.array([[1, 0], [correlation, jnp.sqrt(1 - correlation**2)]])
    line = numpyro.sample("line", dist.MultivariateNormal(alpha[0] + drug[:, None] * alpha[1], scale_tril=root))
    numpyro.sample("y", dist.Normal(line[subject, 0] + line[subject, 1] * time, noise), obs=y)

    def log_hazard(t):
        baseline = log_rate + jnp.log(shape / 5) + (shape - 1) * np.log(t / 5)
        return baseline + effect * drug[:, None] + link * (line[:, :1] + line[:, 1:] * t - 1.5)

    share = (NODES + 1) / 2  # of √t
    cumulative = jnp.exp(log_hazard(end[:, None] * share**2)) @ (WEIGHTS * share) * end
    numpyro.factor("death", dead * log_hazard(end[:, None])[:, 0] - cumulative)


if __name__ == "__main__":
    numpyro.set_host_device_count(4)
    numpyro.enable_x64()
    rows = pd.read_csv(sys.argv[1])
    first = rows.groupby("id", sort=False).first()
    data = pd.factorize(rows["id"])[0], rows["year"], np.log(rows["serBilir"]), first["drug"].ne("placebo") - 0.5
    data = [np.asarray(x) for x in (*data, first["years"], first["status"].eq("dead"))]
    kernel = numpyro.infer.NUTS(lambda: model(*data), init_strategy=numpyro.infer.init_to_uniform(radius=0.1))
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=1000, num_chains=4, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(1))
    draws = {name: np.asarray(x) for name, x in mcmc.get_samples(group_by_chain=True).items() if name != "line"}
    columns = np.concatenate([x.reshape(4, 1000, -1) for x in draws.values()], -1).transpose(2, 0, 1)
    print(
        json.dumps({"min_ess": min(float(array_stats.ess(x)) for x in columns), "link": draws["hazard"][..., 2].mean()})
    )
