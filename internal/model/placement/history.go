package placement

// HistoryTables are where migration tools record what ran in one database, in lower
// case. Wildcards pass over them.
var HistoryTables = []string{
	"flyway_schema_history", "schema_version", "databasechangelog", "databasechangeloglock",
	"databasechangeloghistory", "django_migrations", "schema_migrations", "ar_internal_metadata",
	"alembic_version", "_prisma_migrations", "knex_migrations", "knex_migrations_lock",
	"sequelizemeta", "goose_db_version", "gorp_migrations", "__efmigrationshistory",
	"__diesel_schema_migrations", "_sqlx_migrations", "doctrine_migration_versions", "phinxlog",
	"pgmigrations", "atlas_schema_revisions", "__drizzle_migrations", "typeorm_metadata",
}
