"""Says where each built-in selector is. Every pytest run reads this, so it imports none."""

BUILT_IN = {
    "auto": "auto.selector:Auto",
    "brute_force": "brute_force:BruteForce",
    "arm_elimination": "arm_elimination:ArmElimination",
    "pareto": "pareto:Pareto",
    "random_search": "random_search:RandomSearch",
    "hill_climbing": "hill_climbing:HillClimbing",
    "epsilon_lucb": "epsilon_lucb:EpsilonLucb",
    "threshold_se": "threshold_se:ThresholdSe",
    "matrix_ucb": "matrix_ucb:MatrixUcb",
    "bayesian": "bayesian:Bayesian",
    "lm_proposal": "lm_proposal:LmProposal",
}
