"""What lasts between sessions: skills, rulebooks, profiles, memories, lessons and standing tasks."""

from stepwell.memory.knowledge import Knowledge
from stepwell.memory.profile import Lesson, Memory, Profile, ProfileInfo, Task
from stepwell.memory.rulebook import Rulebook
from stepwell.memory.skill import Skill
from stepwell.memory.skills import Skills

__all__ = ["Knowledge", "Lesson", "Memory", "Profile", "ProfileInfo", "Rulebook", "Skill", "Skills", "Task"]
