from datetime import UTC, datetime

from tests.project.models import Article, Job, Paragraph

LIST = "/admin/project/article/"
FORM = f"{LIST}1/change/"
NOON = datetime(2030, 1, 2, 12, 0, 0, 123456, UTC)


def write_article(using="default"):
    Job.objects.using(using).bulk_create([Job(pk=1), Job(pk=2)])
    article = Article.objects.using(using).create(pk=1, title="One", body=" a\nb ", due=NOON)
    for pk in (1, 2):
        Paragraph.objects.using(using).create(pk=pk, article=article, text=f"p{pk}")


def stored(*fields, model=Article):
    return list(model.objects.order_by("pk").values_list(*fields, flat=len(fields) == 1))
