"""A whole Django application. Its one page goes through the usual middleware, the ORM and the template engine."""

import secrets

import django
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.shortcuts import render
from django.urls import path

PAGES = {
    "base.html": "<html><body>{% block content %}{% endblock %}</body></html>",
    "checkout.html": """{% extends "base.html" %}{% block content %}
        {% for item in items %}{% include "item.html" %}{% endfor %} {{ total|floatformat:2 }}
    {% endblock %}""",
    "item.html": """<a href="{% url "checkout" %}">{{ item.name|title }}</a>
        {% if item.cents > 500 %}{{ item.cents|floatformat:2 }}{% endif %}""",
}

settings.configure(
    ALLOWED_HOSTS=["localhost"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "CONN_MAX_AGE": None}},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
    ],
    ROOT_URLCONF=__name__,
    SECRET_KEY=secrets.token_hex(),
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {
                "loaders": [
                    ("django.template.loaders.cached.Loader", [("django.template.loaders.locmem.Loader", PAGES)])
                ]
            },
        }
    ],
)
django.setup()


class Item(models.Model):
    name = models.CharField(max_length=40)
    cents = models.IntegerField()

    class Meta:
        app_label = "shop"


def checkout(request):
    items = Item.objects.filter(cents__gt=100).order_by("-cents")[:50]
    total = Item.objects.aggregate(cents=models.Sum("cents"))["cents"] / 100
    return render(request, "checkout.html", {"items": items, "total": total})


with connection.schema_editor() as editor:
    editor.create_model(Item)
Item.objects.bulk_create(Item(name=f"item {number}", cents=100 + number * 37 % 900) for number in range(300))

urlpatterns = [path("checkout", checkout, name="checkout")]
app = get_wsgi_application()
