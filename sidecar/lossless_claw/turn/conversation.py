"""One session, for the length of one hook."""

import msgspec

from lossless_claw.config import Settings
from lossless_claw.context.budget import Budget, budget_for
from lossless_claw.context.view import View
from lossless_claw.services import Services
from lossless_claw.store.sessions import Session
from lossless_claw.turn.live import Live


class Conversation:
    def __init__(self, services: Services, session: Session, live: Live) -> None:
        self.services, self.db, self.summarizer = services, services.db, services.summarizer
        self.session = session  # as it is stored
        self.live = live  # what is kept in memory between hooks

    @property
    def settings(self) -> Settings:
        """With the operator's overrides for this session's key, model and window."""
        return self.services.settings.overridden(self.session.key, self.live.profile.model, self.live.profile.window)

    def budget(self) -> Budget:
        return budget_for(self.settings, self.live.profile)

    def view(self, budget: Budget) -> View:
        live, session = self.live, self.session
        if live.view is None or (live.view.revision, live.view.large) != (session.revision, budget.large):
            live.view = View(self.db, session, self.settings, budget)
        live.view.catch_up(self.db, session, budget)
        return live.view

    def save_profile(self) -> None:
        """For a session that is being edited."""
        self.session.profile = msgspec.json.encode(self.live.profile).decode()
