import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import envs
import marc_lbf as marc

LBF10, LBF15 = "LBF-10x10-4p-4f-coop", "LBF-15x15-8p-1f-coop"
SHORT = "--total-timesteps 800 --num-envs 4 --hidden-dim 16 --batch-size 32 --eval-episodes 2"


def paper_args(env_id):
    return marc.Args(env_id=env_id, **marc.paper_recipe(marc.Args(env_id=env_id)))


def setup(args):
    env = envs.make(args.env_id, "sim")
    networks = marc.Networks(env.spec, args)
    return env, networks.view, networks


def graph(cells, relations="fourteen"):
    rules = marc.RELATIONS[relations]
    edges = marc.spatial_graph(torch.tensor([cells]).float(), torch.ones(1, len(cells)).bool(), rules)
    return dict(zip(rules, edges[0], strict=True))


# ---- The graph and the critic


def test_relations_known_answer():
    edges = graph([(0, 0), (0, 1), (1, 2)])
    assert [edges[name].sum() for name in marc.SIX] == [3, 3, 2, 2, 5, 2]
    assert sum(edges[name].sum() for name in marc.LOCAL) == 4
    assert edges["left"][2].tolist() == edges["top"][2].tolist() == [1, 1, 0]
    assert edges["aligned"][2].tolist() == [0, 0, 1]
    assert {name: len(rules) for name, rules in marc.RELATIONS.items()} == {
        "six": 6,
        "fourteen": 14,
        "local": 8,
        "none": 0,
    }


def test_an_absent_entity_has_no_edges():
    edges = marc.spatial_graph(torch.zeros(1, 3, 2), torch.tensor([[True, False, True]]), marc.SIX)
    assert edges.sum(1)[0].tolist() == [[1, 0, 1], [0, 0, 0], [1, 0, 1]]


def test_folded_layer_equals_the_plain_formula():
    layer, z, edges = marc.RelationalLayer(3, 8, 4), torch.randn(2, 3, 5, 3), (torch.rand(2, 4, 5, 5) > 0.7).float()
    layer.bias.data.normal_()
    x = layer.embed(z)
    expected = x @ layer.w[0] + layer.bias
    for b, r, v in edges.any(-1).nonzero():
        expected[b, :, v] += x[b][:, edges[b, r, v].bool()].mean(1) @ layer.w[1 + r]
    torch.testing.assert_close(layer(z, edges), expected)


@pytest.mark.parametrize(("env_id", "critic", "actor"), [(LBF10, 193_688, 55_814), (LBF15, 296_624, 103_814)])
def test_paper_networks_have_the_releases_sizes(env_id, critic, actor):
    env, _, networks = setup(paper_args(env_id))
    sizes = [sum(p.numel() for p in m.parameters()) for m in (networks.critic.graph, networks.critic, networks.actor)]
    assert sizes == [115_328, critic, actor * env.spec.n_agents]


def test_encoding_depends_on_relations_and_on_who_is_asking():
    env, view, networks = setup(marc.Args())
    scene, encode = view.scene(env.reset(np.arange(20))), networks.critic.encode
    order = [0, 1, 2, 3, 6, 4, 7, 5]
    reordered = scene._replace(position=scene.position[:, order], features=scene.features[:, order])
    shifted = scene._replace(position=scene.position + torch.tensor([3, -2]))
    for same in reordered, shifted:
        torch.testing.assert_close(encode(same), encode(scene))
    row_4_empty = ~(scene.position[..., 0] == 4).any(1)
    stretched = scene._replace(position=scene.position + (scene.position[..., :1] > 4) * torch.tensor([1, 0]))
    assert row_4_empty.any()
    torch.testing.assert_close(encode(stretched)[row_4_empty], encode(scene)[row_4_empty])
    assert not torch.allclose(encode(scene._replace(position=scene.position.flip(-1))), encode(scene))
    assert not torch.allclose(encode(scene)[:, 0], encode(scene)[:, 1])


def test_an_absent_entity_does_not_reach_the_encoding():
    env, view, networks = setup(marc.Args())
    scene = view.scene(env.reset([0]))
    scene.present[:, -1] = False
    before = networks.critic.encode(scene)
    scene.features[:, -1] = 100
    assert torch.equal(networks.critic.encode(scene), before)


def test_sampling_follows_the_policy():
    actions = marc.sample(torch.tensor([0.2, 0.0, 0.8]).log().expand(5000, 2, 3))
    assert (actions.flatten().bincount() / 10_000).tolist() == pytest.approx([0.2, 0, 0.8], abs=0.02)


def test_the_control_is_blind_to_positions():
    env, view, networks = setup(marc.Args(relations="none"))
    scene = view.scene(env.reset([0]))
    assert torch.equal(
        networks.critic.encode(scene._replace(position=scene.position.flip(1))), networks.critic.encode(scene)
    )


def test_q_ignores_the_agents_own_action_and_reacts_to_the_others():
    env, view, networks = setup(paper_args(LBF10))
    scene = view.scene(env.reset([0]))
    before, after = (networks.critic(scene, torch.tensor([actions]))[0] for actions in ([0, 1, 2, 3], [0, 5, 2, 3]))
    assert [torch.equal(b, a) for b, a in zip(before, after, strict=True)] == [False, True, False, False]


@pytest.mark.parametrize("copies", [1, 3])
def test_agent_linear_gives_each_agent_its_own_layer(copies):
    layer, x = marc.AgentLinear(4, 2, copies), torch.randn(5, 3, 4)
    for i in range(3):
        torch.testing.assert_close(layer(x)[:, i], x[:, i] @ layer.weight[i % copies] + layer.bias[i % copies])


# ---- The losses


def test_target_known_answer():
    ones = torch.ones(2, 1)
    y = marc.td_target(ones, torch.tensor([False, True]), 2 * ones, (ones / 2).log(), gamma=0.99, alpha=0.01)
    assert y.flatten().tolist() == pytest.approx([2.98693, 1.00693], abs=1e-5)


def test_baseline_known_answer():
    q = torch.tensor([1.0, 2, 4])
    assert (q - marc.advantage(q, torch.tensor([0.2, 0.3, 0.5]).log())).tolist() == pytest.approx([2.8] * 3)


def test_policy_loss_has_the_gradient_of_the_soft_value_on_average():
    logits, q = torch.randn(1, 1, 3, requires_grad=True), torch.tensor([[[1.0, 2, 4]]])
    log_pi = logits.log_softmax(-1)
    expected = sum(
        log_pi[0, 0, a].exp().item() * marc.policy_loss(log_pi, q, torch.tensor([[a]]), 0.3) for a in range(3)
    )
    soft_value = (log_pi.exp() * (q - 0.3 * log_pi)).sum()
    torch.testing.assert_close(*(torch.autograd.grad(x, logits, retain_graph=True) for x in (expected, -soft_value)))


# ---- Replay, acting and training


def buffer_with(rewards, capacity=100, bootstrap=True, env_id="Wolfpack"):
    """A buffer holding the last len(rewards) steps of an episode, with each agent's reward replaced by those."""
    env, view, networks = setup(marc.Args(env_id=env_id))
    (episode,) = marc.play(env, networks, [0], sampled=True)
    steps = envs.Step(*(field[-len(rewards) - 1 :] for field in episode.steps))
    steps.reward[1:] = np.array(rewards)[:, None]
    steps.position[:, 0, 0] = range(len(rewards) + 1)  # tells the steps apart
    buffer = marc.ReplayBuffer(capacity, view, 0.5, bootstrap)
    buffer.add(episode := envs.Episode(steps, episode.actions[-len(rewards) :]))
    return buffer, episode


@pytest.mark.parametrize(("rewards", "standardised"), [([0, 0, 0, 1], [-0.577, 1.732]), ([0, 0, 0, 0], [0])])
def test_rewards_are_standardised_over_the_buffer(rewards, standardised):
    (batch,) = buffer_with(rewards)[0].batches(1, 200, rewarded_share=0.1)
    assert batch.reward.unique().tolist() == pytest.approx(standardised, abs=1e-3)


def replayed_times(buffer, episode, share):
    (batch,) = buffer.batches(1, 4000, share)
    times = batch.scene.position[:, 0, 0].long()
    assert np.array_equal(batch.next_scene.position, episode.steps.position[times + 1])
    assert np.array_equal(batch.actions, episode.actions[times])
    return batch, times


@pytest.mark.parametrize(("share", "expected"), [(0.0, [1 / 4] * 4), (1.0, [1 / 7, 2 / 7, 4 / 7, 0])])
def test_steps_are_drawn_evenly_or_by_the_return_that_followed(share, expected):
    _, times = replayed_times(*buffer_with([0, 0, 1, 0]), share)
    assert np.bincount(times, minlength=4) / len(times) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_a_time_limit_is_terminal_only_without_bootstrapping(bootstrap):
    buffer, episode = buffer_with([0] * 6, capacity=8, bootstrap=bootstrap)
    buffer.add(episode)  # wraps around
    batch, times = replayed_times(buffer, episode, 0.0)
    assert torch.equal(batch.terminal, (times == 5) & (not bootstrap))


def test_acting_needs_no_graph_and_no_other_episode(monkeypatch):
    env, _, networks = setup(marc.Args())
    monkeypatch.setattr(marc, "spatial_graph", None)
    together, alone = (marc.play(env, networks, seeds) for seeds in ([3, 4, 5], [3]))
    assert np.array_equal(together[0].actions, alone[0].actions)


@pytest.mark.parametrize("paper", [False, True])
def test_an_update_moves_every_weight_and_the_targets_follow(paper):
    args = dataclasses.replace(
        paper_args("Wolfpack") if paper else marc.Args(env_id="Wolfpack"), weight_decay=0, tau=0.25
    )
    env, view, online = setup(args)
    buffer, learner = marc.ReplayBuffer(1000, view, args.gamma, True), marc.Learner(online, args)
    buffer.add(*marc.play(env, online, [0], sampled=True))
    before = [p.detach().clone() for p in online.parameters()]
    learner.update(*buffer.batches(1, 200, 0.0))
    for old, new, target in zip(before, online.parameters(), learner.target.parameters(), strict=True):
        assert (old != new).view(len(old), -1).any(1).all() if old.dim() == 3 else (old != new).any()
        torch.testing.assert_close(target, 0.75 * old + 0.25 * new)


class TwoAttentionLayers(nn.Module):
    """A reader's replacement for RelationalLayer, in which each relation biases the attention."""

    def __init__(self, d_in, d_out, n_relations):
        super().__init__()
        self.embed = nn.Linear(d_in, d_out)
        self.qkv = nn.ModuleList(nn.Linear(d_out, 3 * d_out) for _ in range(2))
        self.relation_bias = nn.Parameter(torch.zeros(2, n_relations))
        self.initial = nn.Buffer(self.embed.weight.detach().clone())

    def forward(self, features, edges):
        x = self.embed(features)
        for qkv, bias in zip(self.qkv, self.relation_bias, strict=True):
            mask = torch.einsum("brvu,r->bvu", edges, bias)[:, None]
            x = (x + nn.functional.scaled_dot_product_attention(*qkv(x).chunk(3, -1), attn_mask=mask)).relu()
        return x


def test_the_graph_layer_can_be_swapped(train, monkeypatch):
    monkeypatch.setattr(marc, "RelationalLayer", TwoAttentionLayers)
    weights = torch.load(train("marc_lbf", SHORT) / "weights.pt")
    assert weights["critic.graph.relation_bias"].all()
    assert not torch.equal(weights["critic.graph.embed.weight"], weights["critic.graph.initial"])


def test_a_relation_is_added_in_one_line(train, monkeypatch):
    monkeypatch.setitem(marc.SIX, "diagonal", lambda down, right: down.abs() == right.abs())
    assert len(torch.load(train("marc_lbf", SHORT) / "weights.pt")["critic.graph.w"]) == 1 + 7


@pytest.mark.parametrize(
    "options",
    [
        "--relations local",
        "--relations none",
        "--view grid",
        "--paper --view vector",
        "--env-id Foraging-5x5-3p-4f-v3",
        "--env-id Foraging-2s-8x8-2p-2f-coop-v3",
        "--map-name 3m",  # the simulator refuses any unavailable action
        "--env-id TwoStep",
    ],
)
def test_other_options_and_tasks_train(train, metrics, options):
    folder = train("marc_lbf", f"{SHORT} {options}")
    assert int(metrics(folder)[-1]["updates"]) >= 15
    assert all(weight.isfinite().all() for weight in torch.load(folder / "weights.pt").values())


def test_marc_learns_an_easy_task(train, metrics):
    """Take-off comes at 8,000 to over 24,000 steps, by the seed and the CPU's rounding, so there are three tries."""
    options = "--env-id Foraging-5x5-2p-1f-coop-v3 --total-timesteps 24000 --eval-interval 4000"
    runs = (metrics(train("marc_lbf", f"{options} --seed {seed}")) for seed in (1, 2, 3))
    assert any(float(rows[0]["train_return"]) < 0.7 < 0.9 < float(rows[-1]["train_return"]) for rows in runs)
