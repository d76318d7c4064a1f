package apitype

import "time"

// BrowserRequest asks for the address of a sandbox's Chromium.
type BrowserRequest struct {
	ExpiresSeconds *int `json:"expires_seconds,omitempty" doc:"Default: a day. At most a week."`
}

// Browser is that address. Whoever has it controls the browser until it expires.
type Browser struct {
	CDPURL    string    `json:"cdp_url" doc:"A WebSocket that speaks the Chrome DevTools Protocol."`
	ExpiresAt time.Time `json:"expires_at"`
}

// ScreenRequest uses a sandbox's mouse and keyboard. No action is done unless all are valid.
type ScreenRequest struct {
	Actions []ScreenAction `json:"actions"`
}

// ScreenAction is one use of the mouse or the keyboard.
type ScreenAction struct {
	Type    string  `json:"type" doc:"move, click, down, up, drag, scroll, type, key or wait."`
	X       *int    `json:"x,omitempty" doc:"Pixels from the left. Default: where the pointer is."`
	Y       *int    `json:"y,omitempty" doc:"Pixels from the top."`
	ToX     *int    `json:"to_x,omitempty" doc:"Where a drag ends."`
	ToY     *int    `json:"to_y,omitempty"`
	Button  string  `json:"button,omitempty" doc:"left, the default, middle or right."`
	Count   int     `json:"count,omitempty" doc:"How many times to click, or to press the key. Default: 1."`
	DX      int     `json:"dx,omitempty" doc:"Notches of the wheel, to the right."`
	DY      int     `json:"dy,omitempty" doc:"Notches of the wheel, down."`
	Text    string  `json:"text,omitempty" doc:"What to type."`
	Key     string  `json:"key,omitempty" doc:"A key or a chord, such as Enter or ctrl+l."`
	Seconds float64 `json:"seconds,omitempty" doc:"How long to wait."`
}
