package cli

import (
	"cmp"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
)

func periodFlags(cmd *cobra.Command, since, until *time.Time) {
	formats := []string{time.RFC3339, time.DateOnly}
	cmd.PersistentFlags().TimeVar(since, "since", time.Time{}, formats, "a date (UTC) or an RFC 3339 time")
	cmd.PersistentFlags().TimeVar(until, "until", time.Time{}, formats, "likewise")
}

func auditCommand() *cobra.Command {
	var o client.AuditOptions
	cmd := listing("audit", "Show the newest audit entries", cobra.NoArgs,
		"TIME TENANT ACTOR ACTION TARGET OUTCOME DETAIL",
		func(e client.AuditEntry) []any {
			return []any{e.Time, e.Tenant, e.Actor, e.Action, e.Target, e.Outcome, e.Detail}
		},
		func(cmd *cobra.Command, c *client.Client, _ []string) ([]client.AuditEntry, error) {
			page, err := c.Audit(cmd.Context(), o)
			return cmp.Or(page, &client.AuditPage{}).Entries, err
		})
	filters := map[string]*string{"actor": &o.Actor, "action": &o.Action, "target": &o.Target, "outcome": &o.Outcome}
	for name, into := range filters {
		cmd.PersistentFlags().StringVar(into, name, "", "only with this "+name)
	}
	cmd.Flags().IntVar(&o.Limit, "limit", 0, "how many (default 100)")
	periodFlags(cmd, &o.Since, &o.Until)
	cmd.AddCommand(connected("export", "Print all matching entries as JSON Lines", cobra.NoArgs,
		func(cmd *cobra.Command, c *client.Client, _ []string) error {
			return printStream(cmd, func() (io.ReadCloser, error) { return c.ExportAudit(cmd.Context(), o) })
		}))
	return cmd
}

func usageCommand() *cobra.Command {
	var o client.UsageOptions
	cmd := listing("usage", "Show the use of each tenant, or of each group, over a period", cobra.NoArgs,
		"TENANT SANDBOX_SECONDS VCPU_SECONDS GIB_SECONDS STORAGE_GIB_SECONDS SENT_BYTES RECEIVED_BYTES GROUP",
		func(u client.Usage) []any {
			return []any{
				cmp.Or(u.Tenant, "(root)"), int64(u.SandboxSeconds), int64(u.VCPUSeconds), int64(u.GiBSeconds),
				int64(u.StorageGiBSeconds), u.SentBytes, u.ReceivedBytes, u.Group,
			}
		},
		func(cmd *cobra.Command, c *client.Client, _ []string) ([]client.Usage, error) {
			report, err := c.UsageWith(cmd.Context(), o)
			if err != nil {
				return nil, err
			}
			if o.GroupBy != "" {
				return report.Groups, nil
			}
			return report.Tenants, nil
		})
	periodFlags(cmd, &o.Since, &o.Until)
	cmd.PersistentFlags().StringVar(&o.GroupBy, "group-by", "", "owner, or metadata.KEY")
	cmd.AddCommand(connected("export", "Print the report as CSV", cobra.NoArgs,
		func(cmd *cobra.Command, c *client.Client, _ []string) error {
			return printStream(cmd, func() (io.ReadCloser, error) { return c.ExportUsage(cmd.Context(), o) })
		}))
	return cmd
}
