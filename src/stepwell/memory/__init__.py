"""What lasts between sessions: skills, rulebooks, profiles, memories, lessons and standing tasks."""

from stepwell.memory.profile import Lesson, Memory, Profile, ProfileInfo, StandingTask
from stepwell.memory.rulebook import Rulebook
from stepwell.memory.session_memory import SessionMemory
from stepwell.memory.skill import Skill
from stepwell.memory.skills import Skills

__all__ = ["Lesson", "Memory", "Profile", "ProfileInfo", "Rulebook", "SessionMemory", "Skill", "Skills", "StandingTask"]
