import json

import pytest

from apportion_models.errors import InputError
from apportion_models.specs.crds import KINDS
from support.specs import VALID, WRONG, resource


def dry_run(api, kind, spec):
    document = json.dumps(resource(kind, "x", spec))
    return json.loads(api.kubectl("apply", "--dry-run=server", "-o", "json", "-f", "-", stdin=document))["spec"]


@pytest.mark.parametrize(("kind", "spec"), VALID)
def test_the_api_server_and_the_operator_fill_in_the_same_defaults(api, kind, spec):
    spec_type = next(known.spec for known in KINDS if known.kind == kind)
    given = resource(kind, "x", spec)["spec"]
    assert (
        spec_type.model_validate(dry_run(api, kind, spec)).model_dump() == spec_type.model_validate(given).model_dump()
    )


@pytest.mark.parametrize(("kind", "spec", "field"), WRONG)
def test_kubectl_apply_refuses_a_wrong_spec_and_names_the_field(api, kind, spec, field):
    with pytest.raises(InputError) as refusal:
        dry_run(api, kind, spec)
    assert field in str(refusal.value)
