"""QRelation: a value mixer that knows how the agents relate.

Shen et al., "QRelation: an agent relation-based approach for multi-agent reinforcement learning value function
factorization", ICASSP 2022. Equation numbers are the paper's; "the release" is its code, xmu-rl-3dv/QRelation.

    python qrelation_smac.py --map-name MMM2 --cuda

Each agent picks actions by its own value Q_i, from its own observations. Only the team is rewarded, so training
mixes the Q_i into one team value, Q_tot, and does Q-learning on that. QRelation decides how much each Q_i counts
by passing messages along two graphs over the agents: a dynamic one (who is near whom) and a static one (which
unit types they are). The mixer and its graphs serve training alone; acting needs neither.

    defaults       Our training settings, and the release's mixer with three repairs: self-loops, the previous action
                   in place of the current one, and a regulariser that stays finite.
    --paper        The same mixer, under the published training settings.
    --paper-form   The mixer exactly as the paper's equations give it. Of the three, only this one guarantees that
                   each agent's best action is also the team's: in the others, the weights depend on the Q_i.

Axes: S rows (each is one moment of one episode), N agents, A actions, H attention heads, R relations, D features.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

import envs
import utils
from utils import Count, Fraction, NonNegative, Positive, Seed


@dataclass
class Args:
    """Train QRelation. A run starts by listing the defaults that depart from the published settings."""

    env_id: Annotated[str, tyro.conf.arg(aliases=["--map-name"])] = "MMM2"  # a SMAC map, or any other task
    backend: envs.Backend | None = None  # by default the real game if it is installed, or else the simulator
    seed: Seed = 1  # fixes the initial weights, the episodes and the batches
    total_timesteps: Count = 2_000_000  # joint actions in training episodes
    cuda: bool = False  # use the GPU, if there is one
    threads: Count = 2  # CPU threads; use 1 when runs share a machine
    bf16: bool = True  # update in bfloat16, on a CPU that is quicker with it
    run_dir: Path | None = None  # by default a new folder under runs/; one that holds a run continues it
    keep_replay: bool = False  # keep the replay data at the end, so that the run can be extended
    accept_code_change: bool = False  # continue a run even though this script has changed since
    eval_interval: Count = 10_000  # steps between tests
    eval_episodes: Count = 32  # greedy episodes in each test
    paper: bool = False  # use the published training settings, except where another option is given

    layers: str = "dynamic,static"  # graph layers in order: also dynamic; static; static,dynamic; longer lists; none
    lambda_gnn: NonNegative = 0.01  # weight of L_gnn, which steadies the graph attention; the paper gives no value
    lambda_a: NonNegative = 0.0  # weight of L_a, which steadies the mixing weights; the paper's alternative
    paper_form: bool = False  # mix exactly as in Eq. 2; this overrides the next two options
    q_in_key: bool = True  # let each mixing weight depend on Q_i, as the release does
    current_action: bool = False  # give a node its agent's current action (as the release does), not its previous one
    self_loops: bool = True  # make each agent its own neighbour in the dynamic graph; the release does not

    view: envs.ViewName = "auto"  # the input and state; auto is the task's own, but seen from each agent on a grid
    previous_action: bool = True  # add to each agent's input the action that it took last
    hidden_dim: Count = 64  # width of the agent's layers
    num_envs: Count = 16  # episodes played side by side
    buffer_steps: Count = 100_000  # the replay buffer drops its oldest episodes to stay within this many steps
    buffer_episodes: Count = 5000  # and within this many episodes
    batch_size: Count = 32  # episodes in each update
    updates_per_episode: Positive = 0.25  # may be a fraction
    target_interval: Count = 64  # episodes between moves of the target networks
    tau: Fraction = 1.0  # how far they move towards the online ones; 1 copies them
    optimizer: Literal["adam", "rmsprop"] = "adam"  # for all the networks together
    learning_rate: Positive = 2e-3  # of that optimiser
    max_grad_norm: Positive = 10.0  # over all the networks together
    gamma: Fraction = 0.99  # discount per step
    td_lambda: Fraction = 0.6  # how far targets look ahead: 0 is one step, 1 the whole episode
    bootstrap_timeouts: bool = True  # value the state in which time ran out, instead of calling it the end
    final_epsilon: Fraction = 0.05  # the chance of a random action falls from 1 to this
    epsilon_steps: Count = 50_000  # over this many steps


def paper_recipe(args: Args) -> dict[str, Any]:
    """What --paper sets: the published value of every default that departs from it."""
    return {
        "view": "vector",
        "num_envs": 1,
        "buffer_steps": 5000 * 400,  # no limit: no SMAC episode exceeds 400 steps
        "updates_per_episode": 1.0,
        "target_interval": 200,
        "optimizer": "rmsprop",
        "learning_rate": 5e-4,
        "td_lambda": 0.0,
        "bootstrap_timeouts": False,
    }


# ---- The two graphs. An edge tensor is true at [..., i, j] when agent j sends to agent i.


def dynamic_graph(position: Tensor, alive: Tensor, sight: float, self_loops: bool) -> Tensor:
    """position: [S, N, 2]. alive: [S, N]. Returns [S, N, N]. The paper's "close" is, as in the release, "in sight"."""
    x, y = position.unbind(-1)
    distance = torch.hypot(x[:, :, None] - x[:, None, :], y[:, :, None] - y[:, None, :])
    near = (distance < sight) & alive[:, :, None] & alive[:, None, :]
    near.diagonal(dim1=1, dim2=2).fill_(self_loops)  # also for the dead; without one, a lone agent's input is lost
    return near


def static_graph(kinds: Sequence[int]) -> Tensor:
    """[R, N, N], with one relation for each pair of unit types that two agents make up, such as marine-medivac.

    The release lists the types by hand for each map. Like it, we keep dead agents in this graph.
    """
    pairs = {(i, j): frozenset((kinds[i], kinds[j])) for i, j in itertools.permutations(range(len(kinds)), 2)}
    relations = list(dict.fromkeys(pairs.values()))
    edges = torch.zeros(len(relations), len(kinds), len(kinds), dtype=torch.bool)
    for (i, j), pair in pairs.items():
        edges[relations.index(pair), i, j] = True
    return edges


# ---- The mixer: graph layers embed each agent, and attention over the embeddings weighs the agents' values.


class DynamicLayer(nn.Module):
    """Graph attention (GAT): each agent takes a weighted mean of its neighbours, and learns the weights.

    z_i = W x_i;  alpha_ij = softmax over neighbours j of LeakyReLU(a . z_i + b . z_j);  h_i = sum_j alpha_ij z_j
    Each head does this on its own slice of z. A bias and a ReLU follow.
    """

    def __init__(self, d_in: int, d_out: int, heads: int = 4):
        super().__init__()
        self.w = nn.Parameter(nn.init.xavier_uniform_(torch.empty(d_out, d_in)))
        self.a = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, d_out // heads)))
        self.b = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, d_out // heads)))
        self.bias = nn.Parameter(torch.zeros(d_out))

    def forward(self, features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """features: [S, N, d_in]. edges: [S, N, N]. Returns h [S, N, d_out] and, for L_gnn, alpha [H, N, N, S]."""
        z = F.linear(features, self.w)  # [S, N, d_out]: the heads side by side
        a_z, b_z = (F.linear(z, torch.block_diag(*v)) for v in (self.a, self.b))  # per head: each [S, N, H]
        # S comes last in the next lines, because a CPU is only quick along a long last axis.
        a_z, b_z = a_z.permute(2, 1, 0).contiguous(), b_z.permute(2, 1, 0).contiguous()
        score = F.leaky_relu(a_z[:, :, None] + b_z[:, None, :], 0.2)  # [H, i, j, S]. GAT's f; the paper names none
        edge = edges.permute(1, 2, 0).contiguous().to(z)  # [i, j, S]
        alpha = (score - 1e9 * (1 - edge)).softmax(dim=2) * edge  # Eq. 1; all 0 for an agent with no neighbour
        z = z.unflatten(-1, self.a.shape).transpose(1, 2)  # [S, H, N, d_out / H]
        h = alpha.permute(3, 0, 1, 2).contiguous() @ z
        return torch.relu(h.transpose(1, 2).flatten(2) + self.bias.to(z)), alpha


class StaticLayer(nn.Module):
    """Relational graph convolution (RGCN): h_i = ReLU(W_0 x_i + sum_r W_r (mean x_j of i's r-partners) + b)."""

    def __init__(self, d_in: int, d_out: int, n_relations: int):
        super().__init__()
        self.w = nn.Parameter(
            torch.stack([nn.init.xavier_uniform_(torch.empty(d_in, d_out)) for _ in range(1 + n_relations)])
        )
        self.bias = nn.Parameter(torch.zeros(d_out))

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        """features: [S, N, d_in]. edges: [R, N, N], the same for every row. Returns [S, N, d_out]."""
        mean = edges / edges.sum(-1, keepdim=True).clamp(min=1)  # a relation with no partner adds 0
        mean = torch.cat([torch.eye(mean.shape[-1], device=mean.device)[None], mean])  # relation 0 is oneself
        mean = mean.transpose(0, 1).flatten(0, 1)  # [N * (1 + R), N]
        heard = mean.expand(len(features), -1, -1) @ features  # [S, N * (1 + R), d_in]
        heard = heard.view(*features.shape[:2], -1)  # relations side by side, so that one product sums over them
        return torch.relu(F.linear(heard, self.w.flatten(0, 1).T, self.bias))


class RelationalModule(nn.Module):
    """Passes the agents' inputs through the listed layers, which gives each its embedding k_i (section 3.3)."""

    def __init__(self, d_in: int, layers: str, kinds: Sequence[int], width: int = 64):
        super().__init__()
        self.names = [name for name in layers.lower().replace(",", " ").split() if name != "none"]
        if not set(self.names) <= {"dynamic", "static"}:
            raise utils.UsageError(f"--layers takes a list such as dynamic,static, or none; not {layers!r}.")
        self.static_edges = nn.Buffer(static_graph(kinds))
        self.layers, self.d_out = nn.ModuleList(), d_in
        for name in self.names:
            if name == "dynamic":
                self.layers.append(DynamicLayer(self.d_out, width))
            else:
                self.layers.append(StaticLayer(self.d_out, width, len(self.static_edges)))
            self.d_out = width

    def forward(self, x: Tensor, dynamic_edges: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns k [S, N, d_out], and the attention of each layer that returns any."""
        alphas = []
        for name, layer in zip(self.names, self.layers, strict=True):
            x = layer(x, dynamic_edges if name == "dynamic" else self.static_edges)
            if isinstance(x, tuple):
                x, alpha = x
                alphas.append(alpha)
        return x, alphas


class Mixed(NamedTuple):
    q_tot: Tensor  # [S]
    w: Tensor  # [S, N, H]
    gain: Tensor  # [S, H]
    alphas: list[Tensor]  # each [H, N, N, S]


class Mixer(nn.Module):
    """Eq. 2: w_i = softmax over agents of key(k_i) . query(s), and Q_tot = sum_i w_i Q_i + V(s).

    The release adds Q_i to the key, uses four heads of scaled ReLU attention, and gives each head a gain g(s)^2.
    """

    def __init__(self, relations: RelationalModule, state_dim: int, q_in_key: bool, paper_form: bool, width: int = 32):
        super().__init__()
        self.relations, self.paper_form, self.q_in_key = relations, paper_form, q_in_key and not paper_form
        self.query = nn.Linear(state_dim, width, bias=not paper_form)
        self.key = nn.Linear(int(self.q_in_key) + relations.d_out, width, bias=not paper_form)
        self.value = nn.Sequential(nn.Linear(state_dim, width), nn.ReLU(), nn.Linear(width, 1))  # the release's width
        if not paper_form:
            self.gain = nn.Sequential(nn.Linear(state_dim, 64), nn.ReLU(), nn.Linear(64, 4))
            # [width, H]: adds up each head's quarter of the features, and divides by the root of their number.
            self.head_sums = nn.Buffer(torch.eye(4).repeat_interleave(width // 4, 0) / (width / 4) ** 0.5)

    def forward(self, q: Tensor, nodes: Tensor, edges: Tensor, state: Tensor) -> Mixed:
        """q: [S, N]. nodes: [S, N, D]. edges: [S, N, N]. state: [S, state_dim]."""
        k, alphas = self.relations(nodes, edges)
        key = self.key(torch.cat([q[..., None].to(k), k], -1) if self.q_in_key else k)  # [S, N, width]
        query = self.query(state)[:, None]
        if self.paper_form:
            score, gain = (key * query).sum(-1, keepdim=True), q.new_ones(len(q), 1)
        else:
            score, gain = (key.relu() * query.relu()) @ self.head_sums, self.gain(state).square()  # [S, N, H], [S, H]
        w = score.float().softmax(dim=1)  # over all agents, dead ones included, as in the release
        q_tot = (gain * (w * q[..., None]).sum(1)).sum(-1) + self.value(state).squeeze(-1)
        return Mixed(q_tot, w, gain, alphas)


# ---- The agent


class Agent(nn.Module):
    """Q_i of every action, given all that agent i has seen and done. The agents share these weights."""

    def __init__(self, d_in: int, n_actions: int, hidden_dim: int):
        super().__init__()
        self.fc1 = nn.Linear(d_in, hidden_dim)
        self.rnn = utils.GRU(hidden_dim, hidden_dim)  # the same as nn.GRU, but quicker on a CPU
        self.fc2 = nn.Linear(hidden_dim, n_actions)

    def forward(self, inputs: Tensor, sizes: list[int], memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """inputs: [S, N, d_in], packed: sizes[t] rows for each time t. Returns Q [S, N, A] and the last memory."""
        x = self.fc1(inputs.flatten(0, 1)).relu()  # each agent in each episode is one sequence for the GRU
        memories, memory = self.rnn(PackedSequence(x, torch.tensor(sizes) * inputs.shape[1]), memory)
        return self.fc2(memories.data).float().unflatten(0, inputs.shape[:2]), memory


def agent_inputs(obs: Tensor, action: Tensor, action_dim: int) -> Tensor:
    """Each agent's observation [S, N, D], one-hot action [S, N] (zeros for -1, "none") and one-hot index."""
    one_hot = action[..., None] == torch.arange(action_dim, device=obs.device)
    index = torch.eye(obs.shape[1], dtype=obs.dtype, device=obs.device).repeat(len(obs), 1, 1)
    return torch.cat([obs, one_hot.to(obs), index], -1)


class Networks(nn.Module):
    """All that is trained."""

    def __init__(self, spec: envs.Spec, args: Args):
        super().__init__()
        self.action_dim = spec.n_actions if args.previous_action else 0
        input_dim = spec.obs_dim + self.action_dim + spec.n_agents
        self.agent = Agent(input_dim, spec.n_actions, args.hidden_dim)
        relations = RelationalModule(spec.obs_dim if args.paper_form else input_dim, args.layers, spec.agent_kinds)
        self.mixer = Mixer(relations, spec.state_dim, args.q_in_key, args.paper_form)
        self.sight = spec.sight
        if "dynamic" in relations.names:
            spec.require_positions("QRelation's dynamic layer")
        if args.current_action and not args.previous_action:
            raise utils.UsageError("--current-action replaces the previous action, so leave out --no-previous-action.")


def best_action(q: Tensor, avail: Tensor) -> Tensor:
    return torch.where(avail, q, -torch.inf).max(-1).indices


def value_of(q: Tensor, action: Tensor) -> Tensor:
    return q.gather(-1, action[..., None]).squeeze(-1)


# ---- The losses


class Batch(NamedTuple):
    """Whole episodes with no padding. The rows hold time 0 of every episode, then time 1 of those that last, and so on.

    An episode of T steps has T + 1 rows, and each step leads from a row in `now` to the matching row in `next`.
    The longest episode comes first: lengths 2 and 1 give sizes [2, 2, 1], now [0, 1, 2] and next [2, 3, 4].
    That example leaves out the few spare rows at the end of time 0, which are in no step.
    """

    obs: Tensor  # [S, N, obs_dim]
    state: Tensor  # [S, state_dim]
    avail: Tensor  # [S, N, A]
    position: Tensor  # [S, N, 2]: only methods that build a graph use this and the next
    alive: Tensor  # [S, N]
    previous: Tensor  # [S, N]: the actions that led to this row; -1 in an episode's first
    action: Tensor  # [S, N]: the actions taken in this row; 0 in an episode's last, where there are none
    reward: Tensor  # [S]: the team's reward on reaching this row
    terminal: Tensor  # [S]: nothing follows this row, so its value is 0
    sizes: list[int]  # the number of rows for each time
    now: Tensor  # [steps]
    next: Tensor  # [steps]


def td_targets(value: Tensor, reward: Tensor, sizes: list[int], gamma: float, td_lambda: float) -> Tensor:
    """TD(lambda): the step that leads to a row has the target y = r + gamma * ((1 - lambda) * value + lambda * next y).

    value, reward and the result: [S, ...]. With lambda 0, and in an episode's last row, y = r + gamma * value.
    A step's value is thus in its row of `now`, and its target in its row of `next`. There is no off-policy correction.
    """
    targets = [value[:0]]
    for value_t, reward_t in zip(value.clone().split(sizes)[::-1], reward.split(sizes)[::-1], strict=True):
        value_t[: len(targets[-1])].lerp_(targets[-1], td_lambda)  # the episodes that go on come first
        targets.append(reward_t.add(value_t, alpha=gamma))
    return torch.cat(targets[::-1])


def steadiness_loss(attention: Tensor, edges: Tensor, now: Tensor, nxt: Tensor) -> Tensor:
    """Eq. 3: KL(attention now || attention one step later). attention: [H, i, j, S]. edges: [S, i, j].

    Eq. 3 is infinite once a neighbour leaves or dies, and the release's floor of 1e-10 lets those events dominate.
    We compare the two steps over the neighbours that they share. The later step is a fixed aim, and comes from the
    online network, where the release takes the target network.
    """
    ahead = now.new_zeros(len(edges)).index_copy(0, now, nxt)  # each row's next, or 0 if it has none
    shared = ((edges & edges[ahead]).movedim(0, -1).contiguous() & (ahead > 0)).float()  # [i, j, S]
    p, q = attention.float() * shared, attention.detach().gather(-1, ahead.expand_as(attention)).float() * shared
    p, q = p / (p.sum(2, keepdim=True) + 1e-10), q / (q.sum(2, keepdim=True) + 1e-10)  # an empty row stays 0
    kl = p * ((p + 1e-10) / (q + 1e-10)).log()
    return kl.sum() / len(now) / len(attention)  # as in the release, a mean over steps and heads: Eq. 3 sums over steps


def losses(online: Networks, target: Networks, batch: Batch, args: Args) -> dict[str, Tensor]:
    """Eq. 4 as "losses/total", with its parts and some figures worth watching."""
    now, nxt = batch.now, batch.next
    nodes = inputs = agent_inputs(batch.obs, batch.previous, online.action_dim)
    if args.paper_form:
        nodes = batch.obs
    elif args.current_action:  # likely a slip in the release: its target pairs greedy values with replayed actions
        nodes = agent_inputs(batch.obs, batch.action, online.action_dim)
    state, edges = batch.state, dynamic_graph(batch.position, batch.alive, online.sight, args.self_loops)

    q, _ = online.agent(inputs, batch.sizes)  # [S, N, A]
    q_tot, w, gain, alphas = online.mixer(value_of(q, batch.action), nodes, edges, state)
    with torch.no_grad():  # double Q-learning: the online agents choose, and the target networks value their choice
        target_q, _ = target.agent(inputs, batch.sizes)
        target_q_tot = target.mixer(value_of(target_q, best_action(q, batch.avail)), nodes, edges, state).q_tot
        y = td_targets(target_q_tot * ~batch.terminal, batch.reward, batch.sizes, args.gamma, args.td_lambda)
    l_mse = F.mse_loss(q_tot[now], y[nxt])

    l_gnn = l_a = torch.zeros_like(l_mse)
    if args.lambda_gnn and alphas:  # who attends to whom should change slowly; stacked layers count as more heads
        l_gnn = steadiness_loss(torch.cat(alphas), edges & ~batch.terminal[:, None, None], now, nxt)
    if args.lambda_a:  # and so might each agent's weight in the team
        l_a = steadiness_loss(w.permute(2, 1, 0)[:, None], torch.ones_like(edges[:, :1]), now, nxt)
    return {
        "losses/total": l_mse + args.lambda_gnn * l_gnn + args.lambda_a * l_a,
        "losses/td": l_mse,
        "losses/gnn": l_gnn,
        "losses/agent_weights": l_a,
        "diagnostics/q_tot": q_tot[now].mean(),
        "diagnostics/total_gain": gain.sum(-1).mean(),
        "diagnostics/mean_degree": (edges & batch.alive[..., None]).sum() / batch.alive.sum(),
    }


# ---- Replay, acting and training


def compact(values: np.ndarray, spec: envs.Spec, device: torch.device) -> Tensor:
    """Observations or states as they are stored: in 16 bits, on tasks that need no more."""
    return torch.tensor(values, device=device).to(torch.bfloat16 if spec.coarse else torch.float32)


def rows_of(episode: envs.Episode, spec: envs.Spec, bootstrap_timeouts: bool, device: torch.device) -> list[Tensor]:
    """An episode's T + 1 rows of Batch's fields, from `obs` to `terminal`."""
    steps, n = episode.steps, spec.n_agents
    fields = [
        steps.avail,
        steps.position[:, :n],  # the agents are the first entities
        steps.present[:, :n],
        np.concatenate([np.full((1, n), -1), episode.actions]),
        np.concatenate([episode.actions, np.full((1, n), 0)]),
        steps.reward.sum(-1),
        steps.terminated if bootstrap_timeouts else steps.done,
    ]
    obs, state = compact(steps.obs, spec, device), compact(steps.state, spec, device)
    return [obs, state, *(torch.tensor(field, device=device) for field in fields)]


def pack(episodes: list[list[Tensor]], dtype: torch.dtype = torch.float32) -> Batch:
    """Sort the episodes' rows by time, as a PackedSequence does. Row k of the batch is row order[k] of `fields`."""
    episodes = sorted(episodes, key=lambda rows: -len(rows[0]))
    fields = [torch.cat(field) for field in zip(*episodes, strict=True)]  # the episodes end to end, longest first
    time = torch.cat([torch.arange(len(rows[0])) for rows in episodes])
    time = F.pad(time, (0, -len(time) % 64))  # spare rows, since a CPU compiles its products anew for each shape
    sizes, order = time.bincount().tolist(), time.argsort(stable=True).to(fields[0].device)
    obs, state, *rest = (field.index_select(0, order % len(field)) for field in fields)  # spare rows are copies
    nxt = torch.arange(sizes[0], len(time), device=order.device)  # every row but those of time 0
    now = order.argsort()[order[nxt] - 1]  # where each one's predecessor went
    return Batch._make([obs.to(dtype), state.to(dtype), *rest, sizes, now, nxt])


class ReplayBuffer:
    """The latest episodes, each at its own length."""

    saved = ("episodes", "steps")  # what a checkpoint keeps

    def __init__(self, spec: envs.Spec, args: Args, device: torch.device):
        self.spec, self.args, self.device = spec, args, device
        self.episodes: list[list[Tensor]] = []
        self.steps = 0

    def add(self, episode: envs.Episode) -> None:
        self.episodes.append(rows_of(episode, self.spec, self.args.bootstrap_timeouts, self.device))
        self.steps += episode.length
        while self.steps > self.args.buffer_steps or len(self.episodes) > self.args.buffer_episodes:
            self.steps -= len(self.episodes.pop(0)[0]) - 1

    def sample(self, n_episodes: int, dtype: torch.dtype = torch.float32) -> Batch:
        return pack([self.episodes[i] for i in torch.randperm(len(self.episodes))[:n_episodes].tolist()], dtype)


@torch.inference_mode()
def play(env: envs.Env, networks: Networks, seeds: np.ndarray, epsilon: float = 0.0) -> list[envs.Episode]:
    """One episode for each seed. Each agent takes its best available action or, with chance epsilon, a random one."""
    device = networks.agent.fc1.weight.device
    steps, actions, memory = [env.reset(seeds)], [], None
    action = torch.full(steps[0].avail.shape[:2], -1, device=device)
    while not steps[-1].done.all():
        obs = compact(steps[-1].obs, env.spec, device).float()  # rounded as it will be stored
        avail = torch.as_tensor(steps[-1].avail, device=device)
        q, memory = networks.agent(agent_inputs(obs, action, networks.action_dim), [len(obs)], memory)
        explore = torch.rand_like(q[..., :1]) < epsilon
        action = best_action(torch.where(explore, torch.rand_like(q), q), avail)  # the best of random values is random
        actions.append(action.cpu().numpy())
        steps.append(env.step(actions[-1]))
    return envs.split_episodes(steps, actions)


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.99, eps=1e-5),
}


def train(args: Args) -> Path:
    env = envs.make(args.env_id, args.backend, args.seed, args.view)
    with utils.Run(args, env, __file__, paper_recipe(args), args.bf16) as run:
        utils.check_episode_replay(run)  # that the buffer holds a batch, and fits in memory
        online = Networks(env.spec, args).to(run.device)
        target = copy.deepcopy(online)
        optimizer = OPTIMIZERS[args.optimizer](online.parameters(), args.learning_rate)
        buffer = ReplayBuffer(env.spec, args, run.device)

        for seeds in run.rounds(online, buffer, target=target, optimizer=optimizer):  # saves and restores these
            epsilon = max(args.final_epsilon, 1 - (1 - args.final_epsilon) * run.step / args.epsilon_steps)
            for episode in play(env, online, seeds, epsilon):  # one episode for each of --num-envs seeds
                buffer.add(episode)
                run.count_episode(episode)
                # Updates begin once a batch is stored, and keep pace with the episodes.
                while run.updates < (run.episodes - args.batch_size + 1) * args.updates_per_episode:
                    with run.updating():
                        batch = buffer.sample(args.batch_size, run.dtype)
                        with run.autocast():
                            figures = losses(online, target, batch, args)
                        optimizer.zero_grad()
                        figures["losses/total"].backward()
                        grad_norm = nn.utils.clip_grad_norm_(online.parameters(), args.max_grad_norm)
                        optimizer.step()
                    run.count_update(len(batch.now), figures | {"diagnostics/grad_norm": grad_norm})
                if run.episodes % args.target_interval == 0:
                    for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                        slow.data.lerp_(fast.data, args.tau)
            if run.test_due():
                run.test(play)
    return run.folder


if __name__ == "__main__":
    utils.launch(train, Args, paper_recipe, envs.TaskError)
