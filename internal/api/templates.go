package api

func (a *api) templateRoutes() []route { return nil }
