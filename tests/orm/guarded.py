"""Applied from outside, as to a third party's models."""

from django_distlock.orm import require_lock
from tests.project.models import Article, LoggedWallet, Paragraph, Slot, Wallet

for model in (Wallet, Slot, Article, Paragraph):
    require_lock(model)
require_lock(on_violation="log")(LoggedWallet)
