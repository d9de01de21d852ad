"""The jobs of chaos.py in an app as large as real ones are. `make chaos` and `make soak` install what it imports.

It imports five big libraries, sets Django up, and starts a batch processor of OpenTelemetry that exports nowhere.
"""
# ruff: noqa: F401

import boto3
import django.db.models
import pandas
import requests
import sqlalchemy.orm
from django.conf import settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from tests.apps.chaos import app


class Nowhere(SpanExporter):
    def export(self, spans: object) -> SpanExportResult:
        return SpanExportResult.SUCCESS


settings.configure(
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "never_opened"}},
)
django.setup()
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(Nowhere()))
trace.set_tracer_provider(provider)
