package api

func (a *api) portRoutes() []route { return nil }
