package pool

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func sized(build string, memoryMiB int) model.Spec {
	return model.Spec{StartPoint: build, Shape: apitype.Shape{MemoryMiB: memoryMiB}}
}

func (m *Manager) miss(spec model.Spec, count int) {
	for range count {
		m.Demand(spec, "")
		m.Consider(spec)
	}
}

func TestSteadyUseMakesAPoolAndDisuseEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, l := run(t, Bounds{}, nil)
		used := sized("used", 128)
		for range 10 {
			m.miss(used, 1)
			ids, _ := l.after(time.Minute)
			assert.Empty(t, ids, "one create a minute is not steady use")
		}
		m.miss(used, steadyUse)
		m.Configure(nil)
		ids, _ := l.after(time.Second)
		assert.Len(t, ids, 1)
		m.miss(used, 100)
		ids, _ = l.after(time.Second)
		assert.Len(t, ids, autoMiB/2/128)
		ids, _ = l.after(3 * time.Minute)
		assert.Empty(t, ids)
	})
}

func TestAutomaticPoolsShareOneBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, l := run(t, Bounds{}, nil)
		m.miss(sized("too large", 2*autoMiB), 10)
		for i := range 50 {
			m.miss(sized(fmt.Sprint(i), 128), 10)
		}
		ids, _ := l.after(time.Second)
		assert.Len(t, ids, autoMiB/128)
		m.Clear()
		ids, _ = l.after(time.Second)
		assert.Empty(t, ids)
	})
}

func TestAPoolOfZeroForbidsAnAutomaticOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, l := run(t, Bounds{}, nil)
		used := sized("used", 128)
		m.miss(used, 10)
		m.Configure(map[model.Spec]Bounds{used: {}})
		l.after(time.Second)
		m.miss(used, 10)
		ids, _ := l.after(time.Second)
		assert.Empty(t, ids)
	})
}
