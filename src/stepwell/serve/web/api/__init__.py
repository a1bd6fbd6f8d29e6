"""The routes under /api. They are public: a later version keeps each route, parameter and field."""
