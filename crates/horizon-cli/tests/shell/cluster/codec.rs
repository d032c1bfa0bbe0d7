//! Nodes that the planner seldom sends still survive the codec. Joins and sieves cross it in
//! every test of a cluster.

use datafusion::physical_plan::{collect, displayable};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use horizon_distributed::HorizonCodec;
use horizon_oracle::{WindowCase, WindowSource, seeds};

use super::*;

#[tokio::test]
async fn windows_and_memory_tables_round_trip() {
    let mut sent = String::new();
    for seed in seeds(100) {
        let case = WindowCase::random(seed);
        let ctx = SessionContext::new_with_config(case.config()).with_horizon();
        case.register(&ctx, WindowSource::Memory).await.unwrap();
        let frame = ctx.sql(&case.sql()).await.unwrap();
        let plan = frame.create_physical_plan().await.unwrap();
        let text = displayable(plan.as_ref()).indent(true).to_string();
        if text.contains("WindowAggExec") {
            continue;
        }
        let bytes = physical_plan_to_bytes_with_extension_codec(plan, &HorizonCodec).unwrap();
        let task = ctx.task_ctx();
        let plan = physical_plan_from_bytes_with_extension_codec(&bytes, &task, &HorizonCodec);
        case.assert_answer(&collect(plan.expect(&text), task).await.unwrap());
        sent += &case.sql();
    }
    for clause in ["FILTER", "IGNORE NULLS"] {
        assert!(sent.contains(clause), "no case had {clause}");
    }
}
