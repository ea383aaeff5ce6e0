"""A task as a user would write it."""

QUICK = {"n_generations": 4, "n_teams": 12, "n_points": 16, "n_validation": 40, "random_state": 0}


class Corridor:
    """Walk to 1,000 on a line. Each step costs the distance that is left."""

    n_actions = 2
    max_steps = 12

    def starts(self, rng, count):
        return rng.uniform(990, 1010, (count, 1))

    def step(self, states, actions):
        states = states + (2 * actions[:, None] - 1)
        distances = abs(states[:, 0] - 1000)
        return states, -distances, distances < 1
