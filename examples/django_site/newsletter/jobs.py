"""QueueWorker's own jobs, for what django.tasks cannot express, such as a schedule."""

from newsletter.models import Subscriber
from queueworker.integrations.django import app


@app.job(cron="0 7 * * mon", timezone="Europe/Paris")
def count_subscribers() -> int:
    return Subscriber.objects.count()
