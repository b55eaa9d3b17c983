"""QMIX: a value mixer that is monotonic in every agent's value.

Rashid et al., "QMIX: Monotonic Value Function Factorisation for Deep Multi-Agent Reinforcement Learning", ICML 2018,
with the mixer sizes and training settings of PyMARL (oxwhirl/pymarl), which the QRelation paper used.

    python baselines/qmix.py --map-name MMM2 --cuda

Each agent picks actions by its own value Q_i, from its own observations. Only the team is rewarded, so training
mixes the Q_i into one team value, Q_tot, and does Q-learning on that. QMIX mixes with a small network whose weights
are computed from the global state and are never negative. Raising a Q_i then never lowers Q_tot, so each agent's
best action is also the team's. The mixer serves training alone; acting does not need it.

    defaults   Our training settings, the same as in qrelation_smac.py.
    --paper    The published training settings: the MARC paper's on its grid tasks, and else the QRelation paper's.

Axes: S rows (each is one moment of one episode), N agents, A actions, D features.
"""

import copy
from collections.abc import Callable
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
from utils import Count, Fraction, Positive, Seed


@dataclass
class Args:
    """Train QMIX. A run starts by listing the defaults that depart from the published settings."""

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

    mixer_dim: Count = 32  # width of the mixer
    standardise_rewards: bool = False  # by the running mean and variance of those replayed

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
    pymarl = {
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
    epymarl = {
        "mixer_dim": 64,
        "standardise_rewards": True,
        "previous_action": False,
        "hidden_dim": 128,
        "target_interval": 1,
        "tau": 0.01,
        "optimizer": "adam",
        "learning_rate": 3e-4,
        "epsilon_steps": 200_000,
    }
    return pymarl | epymarl if envs.is_grid_task(args.env_id) else pymarl


# ---- The mixer


class Mixer(nn.Module):
    """Q_tot = ELU(Q W_1 + b_1) . w_2 + V(s). Hypernetworks compute W_1, b_1 and w_2 from the state s."""

    def __init__(self, n_agents: int, state_dim: int, width: int = 32):
        super().__init__()
        self.w1 = nn.Sequential(nn.Linear(state_dim, 64), nn.ReLU(), nn.Linear(64, n_agents * width))
        self.b1 = nn.Linear(state_dim, width)
        self.w2 = nn.Sequential(nn.Linear(state_dim, 64), nn.ReLU(), nn.Linear(64, width))
        self.value = nn.Sequential(nn.Linear(state_dim, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        """q: [S, N]. state: [S, state_dim]. Returns Q_tot [S]."""
        w1, w2 = self.w1(state).abs().view(*q.shape, -1), self.w2(state).abs()  # the biases may keep their sign
        hidden = F.elu((q[:, None] @ w1).squeeze(1) + self.b1(state))  # [S, width]
        return (hidden * w2).sum(-1, dtype=q.dtype) + self.value(state).squeeze(-1)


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
        self.mixer = Mixer(spec.n_agents, spec.state_dim, args.mixer_dim)
        self.rewards = utils.RunningMoments()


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


def losses(online: Networks, target: Networks, batch: Batch, args: Args) -> dict[str, Tensor]:
    """The loss as "losses/total", with some figures worth watching."""
    now, nxt = batch.now, batch.next
    inputs = agent_inputs(batch.obs, batch.previous, online.action_dim)
    state, reward = batch.state, batch.reward
    if args.standardise_rewards:
        online.rewards.update(reward[nxt])
        reward = online.rewards.standardise(reward)

    q, _ = online.agent(inputs, batch.sizes)  # [S, N, A]
    q_tot = online.mixer(value_of(q, batch.action), state)
    with torch.no_grad():  # double Q-learning: the online agents choose, and the target networks value their choice
        target_q, _ = target.agent(inputs, batch.sizes)
        target_q_tot = target.mixer(value_of(target_q, best_action(q, batch.avail)), state)
        y = td_targets(target_q_tot * ~batch.terminal, reward, batch.sizes, args.gamma, args.td_lambda)
    l_mse = F.mse_loss(q_tot[now], y[nxt])

    return {"losses/total": l_mse, "losses/td": l_mse, "diagnostics/q_tot": q_tot[now].mean()}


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
