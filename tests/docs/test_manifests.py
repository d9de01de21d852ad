"""Every YAML block in the docs is a pool, a part of a pool's spec, or values for the chart."""

import pytest
import yaml

from queueworker_operator.rules.validation import spec_problem
from tests.chart.chart import CHART, render
from tests.docs.manual import PAGES, blocks
from tests.operator.samples import SCHEMA, pool

FLUX = "docs/operations/gitops.md"  # its block is a Kustomization
CHART_VALUES = yaml.safe_load((CHART / "values.yaml").read_text()).keys()
DOCUMENTS = [
    (str(block), document)
    for page in PAGES
    if page != FLUX
    for block in blocks(page, "yaml")
    for document in yaml.safe_load_all(block.text)
]
VALUES = [pytest.param(document, id=place) for place, document in DOCUMENTS if document.keys() <= CHART_VALUES]
SPECS = [
    pytest.param(document.get("spec", document), id=place)
    for place, document in DOCUMENTS
    if not document.keys() <= CHART_VALUES
]


def admit(value, schema):
    """As the API server does: fill in the defaults, and refuse a field that the schema does not have."""
    if isinstance(value, list):
        return [admit(item, schema.get("items", {})) for item in value]
    fields = schema.get("properties")
    if not (fields and isinstance(value, dict)):
        return value
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return defaults | {name: admit(inner, fields[name]) for name, inner in value.items()}


@pytest.mark.parametrize("spec", SPECS)
def test_a_pool_has_only_fields_of_the_crd_and_the_operator_can_read_it(spec):
    assert spec_problem(pool(**admit(spec, SCHEMA["spec"])).spec) is None


def test_a_misspelled_field_would_be_noticed():
    with pytest.raises(KeyError, match="envForm"):
        admit({"template": {"spec": {"containers": [{"name": "worker", "envForm": []}]}}}, SCHEMA["spec"])


@pytest.mark.system("helm")
@pytest.mark.parametrize("values", VALUES)
def test_helm_accepts_the_values(values):
    assert render(**values)
