"""The contracts fail on the defects that they are meant to detect."""

import pytest

from octseg.testing import MethodContract

METHOD_TEMPLATE = '''
    import random
    import torch
    from octseg import IGNORE, Loss, Method, View, Views, hookimpl

    class Faulty(Method):
        """Has one defect."""

        call_count = 0

        def views(self, batch):
            return Views({{"labeled": View(batch.labeled), "unlabeled": View(batch.unlabeled)}})

        @hookimpl
        def loss(self, batch, outputs):
            term = outputs["unlabeled"][0].square().mean()
            {statement}
            return Loss({{"supervised": self.supervised(outputs["labeled"], batch.labels), "term": term}})
'''
ENTRY_POINTS = "[octseg.methods]\nfaulty = faulty:Faulty"


@pytest.fixture
def contract_factory(install_distribution):
    def create_contract(statement):
        """Install the method "faulty" with `statement` in its loss hook, and return a contract to run on it."""
        install_distribution("faulty", METHOD_TEMPLATE.format(statement=statement), ENTRY_POINTS)
        return MethodContract()

    return create_contract


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("term = term * term.item()", "values on the host"),
        ("term = outputs['unlabeled'][0][:, 0][batch.valid].mean()", "values on the host"),
        ("term = term * torch.tensor(0.5, device=term.device)", "copy from the host"),
        ("term = term * random.random()", "Python's generator"),
        ("term = term * torch.rand(())", "CPU generator"),
        ("self.call_count += 1", "Faulty.call_count"),
    ],
)
def test_contract_rejects_uncapturable_step(statement, message, contract_factory):
    with pytest.raises(AssertionError, match=message):
        contract_factory(statement).test_step_is_capturable_as_cuda_graph("faulty")


def test_contract_rejects_state_lost_on_resume(contract_factory, phantom_manifest, tmp_path):
    contract = contract_factory("self.call_count += 1; term = term * self.call_count")
    with pytest.raises(AssertionError, match="Keep the method's state in buffers"):
        contract.test_run_resumes_bit_for_bit_predicts_and_evaluates("faulty", phantom_manifest, tmp_path)


def test_contract_rejects_detached_loss_term(contract_factory):
    contract = contract_factory("term = term.detach()")
    with pytest.raises(AssertionError, match="depends on a student"):
        contract.test_unsupervised_gradients_reach_exactly_the_trained_networks("faulty")


def test_contract_rejects_mean_over_zero_pixels(contract_factory):
    contract = contract_factory("term = term / (batch.labels != IGNORE).sum()")
    with pytest.raises(AssertionError, match="finite"):
        contract.test_step_is_finite_for_any_batch_and_all_labels_ignored("faulty", 3, (2, 2), "float32")


def test_contract_rejects_unregistered_method():
    with pytest.raises(AssertionError, match="Install or reinstall the package"):
        MethodContract().test_component_is_registered_and_documented("absent")


def test_contract_rejects_teacher_that_is_never_updated(install_distribution):
    source = METHOD_TEMPLATE.format(statement="").replace("call_count = 0", "networks = ('student', 'teacher')")
    source = source.replace("Views, hookimpl", "Source, Views, hookimpl")
    source = source.replace("View(batch.unlabeled)}", "View(batch.unlabeled)}, {'q': Source(batch.unlabeled)}")
    install_distribution("faulty", source, ENTRY_POINTS)
    with pytest.raises(AssertionError, match="Nothing trains, copies or updates"):
        MethodContract().test_every_source_network_is_updated("faulty")


@pytest.mark.parametrize("distribution", ["Beta", "Gamma"])
def test_contract_accepts_sampling_on_device(distribution, contract_factory):
    sample = f"torch.distributions.{distribution}(term.new_ones(()), term.new_ones(()), validate_args=False).sample()"
    contract_factory(f"term = term * {sample}").test_step_is_capturable_as_cuda_graph("faulty")
