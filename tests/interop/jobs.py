"""The workers of RQ and Celery run these jobs."""

from celery import Celery


def square(n):
    return n * n


def total(numbers):
    return sum(numbers)


def refuse(reason):
    raise ValueError(reason)


app = Celery("jobs")
for function in (square, total, refuse):
    app.task(function, name=function.__name__)
