id:1;in_size:16-12-3;out_size:7-5-8;kernel:3-3;stride:2-2;padding:0-0-0-0-0-0-0-0;dilation:1;groups:1;act_fun:ReLU;bias_used:Yes;bn_used:Yes;ope_order:CBA;connect_to:2;input_mode:Null
id:2;in_size:7-5-8;out_size:7-5-8;kernel:5-5;stride:1-1;padding:0-2-0-2-0-2-0-2;dilation:1;groups:8;act_fun:Null;bias_used:No;bn_used:No;ope_order:CBA;connect_to:3;input_mode:Direct
id:3;type:Avg;in_size:7-5-8;out_size:1-1-8;kernel:7-5;stride:1-1;padding:0-0-0-0;dilation:1;act_fun:Null;bias_used:No;bn_used:No;ope_order:PAB;connect_to:4;input_mode:Direct
id:4;name:Dropout;in_size:1-1-8;out_size:1-1-8;rate:0.1;connect_to:5;input_mode:Direct
id:5;in_size:8;out_size:5;dropout:0;act_fun:Null;connect_to:Null;input_mode:Direct
