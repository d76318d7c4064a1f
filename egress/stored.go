package egress

import (
	"encoding/json"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// CompileStored is Compile for a policy in JSON, which may be nil.
func CompileStored(text []byte) (*Policy, error) {
	var n *apitype.Network
	if text != nil {
		if err := json.Unmarshal(text, &n); err != nil {
			return nil, err
		}
	}
	return Compile(n)
}

// CompileUnder puts a sandbox's own stored policy under those of the ceilings that bind its tenant.
func CompileUnder(ceilings []model.Ceiling, tenant string, own []byte) (*Policy, error) {
	policy, err := CompileStored(own)
	if err != nil {
		return nil, err
	}
	for _, c := range ceilings {
		if !model.Within(tenant, c.Tenant) {
			continue
		}
		ceiling, err := CompileStored([]byte(c.Network))
		if err != nil {
			return nil, err
		}
		policy = policy.Under(c.Tenant, ceiling)
	}
	return policy, nil
}
